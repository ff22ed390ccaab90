"""`pepe channel`"""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from pepe.cli import channel_show, terminal
from pepe.cli.arguments import ChannelName
from pepe.cli.channel_options import change_of, with_shared_options
from pepe.cli.options import AsJson, ForProject, config_file
from pepe.cli.running import supervised
from pepe.protocol.errors import UsageError
from pepe.supervisor.channels import changes, describing, foresight
from pepe.supervisor.channels.changes import Change
from pepe.supervisor.config.view import Channel
from pepe.supervisor.platforms.providers import BUILTIN
from pepe.supervisor.slots.services import Services

app = typer.Typer(no_args_is_help=True, help="Let agents answer on Telegram, Slack and other platforms.")

Id = Annotated[str, typer.Argument(metavar="ID", help="A sender's or chat's id, as the platform gives it.")]
IsChat = Annotated[bool, typer.Option("--chat", help="The id is a chat's, and stands for all who write there.")]
IsApprover = Annotated[bool, typer.Option("--approver", help="As one who gets permission prompts and admin commands.")]

# The ids of Telegram's groups begin with a dash.
_DASHED_IDS = {"ignore_unknown_options": True}


def _ids(help_: str) -> Any:
    return typer.Option(metavar="ID", help=f"{help_}.")


@app.command()
@with_shared_options
def add(
    provider: Annotated[str, typer.Argument(metavar="PROVIDER", help=f"{', '.join(BUILTIN)}, or a plugin.")],
    name: ChannelName,
    agent: Annotated[str, typer.Option("--agent", metavar="AGENT", help="The agent that answers.")],
    project: ForProject = None,
    allow_sender: Annotated[list[str] | None, _ids("Answer this sender")] = None,
    allow_chat: Annotated[list[str] | None, _ids("Answer all who write in this chat")] = None,
    approver: Annotated[list[str] | None, _ids("Give this sender permission prompts and admin commands")] = None,
    is_open: Annotated[bool, typer.Option("--open", help="Answer anyone.")] = False,
    as_json: AsJson = False,
    **given: Any,
) -> None:
    """Add a channel. It answers only those whom you allow.

    A secret is '${VAR}', file:PATH or exec:COMMAND. A secret itself, or - to type or pipe one in, goes to a private
    file.
    """
    provider = provider.lower() if provider.lower() in BUILTIN else provider
    fields = {"allowed_senders": allow_sender, "allowed_chats": allow_chat, "approvers": approver}
    change = change_of(provider, {"agent": agent, "open": is_open or None, **fields}, given, asks=True)

    async def work(services: Services) -> None:
        added = await changes.add(services, provider, name, change, project=project)
        config, channel = services.file.current(), added.channel
        view, steps = describing.described(config, channel), foresight.next_steps(config, channel)
        if not as_json:  # before anything that can fail, since the secret is shown once
            terminal.answer(f"Added the channel {channel.handle}, on which {view['agent']} answers.")
            for label, value in (("Webhook URL", view["url"]), ("Secret, shown only now", added.secret)):
                if value:
                    terminal.answer(f"{label}: {value}")
            terminal.say("\n".join(steps))
        warnings = await foresight.warnings(services, channel)
        warnings += [] if foresight.is_served(services) else [foresight.NO_SERVER]
        if as_json:
            terminal.answer_json({**view, "secret": added.secret, "next_steps": steps, "warnings": warnings})
        else:
            _warn(warnings)

    supervised(work)


app.command("list")(channel_show.list_)
app.command("show")(channel_show.show)


@app.command("set")
@with_shared_options
def set_(
    name: ChannelName,
    agent: Annotated[str | None, typer.Option("--agent", metavar="AGENT", help="The agent that answers.")] = None,
    project: ForProject = None,
    **given: Any,
) -> None:
    """Change only what is given. An empty value unsets a setting."""
    channel = changes.find(config_file().current(), name, project)
    change = change_of(channel.provider, {"agent": agent}, given)
    if not (change.fields or change.settings):
        raise UsageError("Nothing to change was given. See `pepe channel set --help`.")
    _update(channel.id, None, change, "Updated", warns=agent is not None or bool(change.settings))


@app.command(context_settings=_DASHED_IDS)
def allow(
    name: ChannelName, id_: Id, chat: IsChat = False, approver: IsApprover = False, project: ForProject = None
) -> None:
    """Answer a sender, or all who write in a chat."""
    _relist(changes.allow, name, id_, chat, approver, project)


@app.command(context_settings=_DASHED_IDS)
def disallow(
    name: ChannelName, id_: Id, chat: IsChat = False, approver: IsApprover = False, project: ForProject = None
) -> None:
    """Take a sender or a chat off the lists. With --approver, only off that of approvers."""
    if _relist(changes.disallow, name, id_, chat, approver, project).entry.open and not approver:
        terminal.warn("The channel is open, so they are still answered. See `pepe channel close`.")


@app.command("open")
def open_(name: ChannelName, project: ForProject = None) -> None:
    """Answer anyone. All senders share the agent's memory and files."""
    _update(name, project, Change({"open": True}), "Opened", warns=True)


@app.command()
def close(name: ChannelName, project: ForProject = None) -> None:
    """Answer only those who are allowed."""
    _update(name, project, Change({"open": None}), "Closed")


@app.command()
def enable(name: ChannelName, project: ForProject = None) -> None:
    """Receive and send again."""
    _update(name, project, Change({"enabled": True}), "Enabled", warns=True)


@app.command()
def disable(name: ChannelName, project: ForProject = None) -> None:
    """Stop receiving and sending, and keep the settings."""
    _update(name, project, Change({"enabled": False}), "Disabled")


@app.command("test")
def try_(
    name: ChannelName,
    to: Annotated[str | None, typer.Option(metavar="CHAT", help="Also send a message to this chat.")] = None,
    project: ForProject = None,
) -> None:
    """Try a channel's credentials with its platform."""
    from pepe.supervisor.channels.trial import try_out

    channel = changes.find(config_file().current(), name, project)
    found = supervised(lambda services: try_out(services, channel, to))
    terminal.answer(f"{channel.handle}: {found}" + (f"\nSent a message to {to}." if to else ""))


@app.command()
def remove(name: ChannelName, project: ForProject = None) -> None:
    """Remove a channel, with its contacts, waiting messages and the key files that Pepe made. Sessions stay."""
    channel = supervised(lambda services: changes.remove(services, name, project=project))
    terminal.answer(f"Removed the channel {channel.handle}.")


def _update(name: str, project: str | None, change: Change, done: str, *, warns: bool = False) -> None:
    async def work(services: Services) -> None:
        channel = await changes.update(services, name, change, project=project)
        _report(channel, done)
        _warn(await foresight.warnings(services, channel) if warns else [])

    supervised(work)


def _relist(
    operation: Callable[..., Channel], name: str, id_: str, chat: bool, approver: bool, project: str | None
) -> Channel:
    if chat and approver:
        raise UsageError("An approver is a sender, not a chat. Drop --chat or --approver.")
    key = "allowed_chats" if chat else "approvers" if approver else "allowed_senders"
    channel = operation(config_file(), name, key, id_, project=project)
    _report(channel, "Updated")
    return channel


def _report(channel: Channel, done: str) -> None:
    answers = f" It answers {describing.access(channel)}." if channel.entry.enabled else ""
    terminal.answer(f"{done} the channel {channel.handle}.{answers}")


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        terminal.warn(warning)
