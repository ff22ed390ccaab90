"""`pepe channel list` and `show`"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pepe.cli import terminal
from pepe.cli.agent_fields import shown
from pepe.cli.arguments import ChannelName
from pepe.cli.options import AsJson, Everywhere, ForProject, check_scope, config_file
from pepe.cli.running import supervised
from pepe.supervisor.channels import changes, describing, foresight
from pepe.supervisor.config.view import Channel
from pepe.supervisor.slots.services import Services

_COUNTS = ("waiting", "queued", "failed")


def list_(
    project: ForProject = None,
    everywhere: Everywhere = False,
    as_json: AsJson = False,
) -> None:
    """List the channels and their state."""
    check_scope(project, everywhere)
    config = config_file().current()
    channels = [one for one in config.channels if everywhere or one.project is config.project(project)]
    views = _views(channels)
    if as_json:
        terminal.answer_json(views)
    elif not channels:
        config.project(project)
        more = " See --all for other projects." if config.channels else ""
        terminal.say(f"There is no channel. Add one with `pepe channel add PROVIDER NAME --agent AGENT`.{more}")
    else:
        header = ("name", "provider", "agent", "answers", *_COUNTS, "notes")
        terminal.table(header, map(_row, channels, views))


def show(name: ChannelName, project: ForProject = None, as_json: AsJson = False) -> None:
    """Show a channel's settings and state, and who was last turned away. No secret is shown."""
    (view,) = _views([changes.find(config_file().current(), name, project)])
    if as_json:
        terminal.answer_json(view)
        return
    strangers, settings = view.pop("strangers"), view.pop("config")
    view |= {f"config.{key}": value for key, value in settings.items()}
    terminal.table(("field", "value"), ((key, _text(key, value)) for key, value in view.items()))
    if strangers:
        terminal.answer("")
        rows = ((terminal.moment(one["at"]), one["chat"], repr(one["name"]), one["allow"]) for one in strangers)
        terminal.table(("turned away", "chat", "calls themselves", "to allow"), rows)


def _views(channels: Sequence[Channel]) -> list[dict[str, Any]]:
    async def work(services: Services) -> list[dict[str, Any]]:
        config = services.file.current()
        if any(channel.entry.enabled for channel in channels) and not foresight.is_served(services):
            terminal.warn(foresight.NO_SERVER)
        return [describing.described(config, one) | asdict(describing.standing(services, one)) for one in channels]

    return supervised(work) if channels else []


def _text(key: str, value: Any) -> str:
    return "-".join(map(str, value)) if key == "heartbeat_hours" and value else shown(value)


def _row(channel: Channel, view: dict[str, Any]) -> tuple[object, ...]:
    notes = {
        "disabled": not view["enabled"],
        f"polling fails: {view['polling_trouble']}": view["polling_trouble"],
        f"last error: {view['last_error']}": view["last_error"],
        f"{len(view['strangers'])} turned away, see `{describing.command('show', channel)}`": view["strangers"],
    }
    head = channel.handle, channel.provider, view["agent"] or "(gone)", describing.access(channel)
    return *head, *(view[key] for key in _COUNTS), "; ".join(filter(notes.get, notes))
