"""The commands that choose a session, an agent or a model."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.turn.conversation import new_key, open_session

if TYPE_CHECKING:
    from pepe.cli.console.chat import Chat

_RECENT = 50
_AUTO = "auto"


async def pick(chat: "Chat", heading: str, labels: Sequence[str], current: int | None, usage: str) -> int | None:
    picked = await chat.screen.pick(heading, labels, current)
    if not chat.screen.live:
        chat.screen.note(f"Choose with {usage}.")
    return picked


async def _pick_name(chat: "Chat", heading: str, options: Sequence[tuple[str, str]], now: str, usage: str) -> str:
    """Empty if none is chosen."""
    current = next((at for at, (name, _) in enumerate(options) if name == now), None)
    column = min(24, max((len(name) for name, _ in options), default=0))
    labels = [f"{name:{column}}  {remark}".rstrip() for name, remark in options]
    picked = await pick(chat, heading, labels, current, usage)
    return "" if picked is None else options[picked][0]


async def new(chat: "Chat", argument: str) -> None:
    talk = chat.talk
    if chat.screen.live and talk.session.key != chat.seat.key:
        remark = f"/resume {talk.session.key} goes back." if talk.messages else ""
        await chat.arrive(await open_session(chat.services, talk.agent, new_key()), remark)
    else:
        await talk.start_afresh()
        chat.readings.forget()
        chat.screen.note("The next message starts a new conversation.")


def sessions(chat: "Chat") -> list[tuple[str, str]]:
    records = chat.services.sessions.latest(limit=_RECENT, agent_id=chat.talk.session.agent_id)
    return [(record.session.key, f"{_ago(record.updated_at)}  {one_line(record.title, 80)}") for record in records]


def _ago(moment: float) -> str:
    seconds = time.time() - moment
    units = (("d", 86_400), ("h", 3600), ("min", 60))
    return next((f"{seconds // size:.0f} {unit} ago" for unit, size in units if seconds >= size), "just now")


async def resume(chat: "Chat", key: str) -> None:
    agent, now, known = chat.talk.agent, chat.talk.session.key, sessions(chat)
    if not key:
        if not (others := [option for option in known if option[0] != now]):
            chat.screen.note(f"{agent.handle} has no other session.")
            return
        key = await _pick_name(chat, f"Sessions of {agent.handle}", others, "", "/resume KEY")
    elif not (key.isprintable() and chat.services.sessions.latest(limit=1, agent_id=agent.id, session_key=key)):
        near = suggest(key, (name for name, _ in known))
        raise UsageError(f"{agent.handle} has no session {key[:200]!r}.{near} /resume alone lists them.")
    if key:
        await chat.arrive(await open_session(chat.services, agent, key))


def agents(chat: "Chat") -> list[tuple[str, str]]:
    config = chat.services.file.current()
    project = config.project(chat.talk.session.project_id)
    found = config.agents_of(project) or [config.default_agent(project)]
    return [(agent.handle, one_line(agent.entry.description or "", 80)) for agent in found]


async def agent(chat: "Chat", name: str) -> None:
    seat, config, session = chat.seat, chat.services.file.current(), chat.talk.session
    project = config.find_project(session.project_id)
    now = config.find_agent(session.agent_id, project)
    if not (name := name or await _pick_name(chat, "Agents", agents(chat), now.handle if now else "", "/agent NAME")):
        return
    found = config.find_agent(name, project) or config.agent(name, seat.flags.project)
    if found.id == session.agent_id:
        chat.screen.note(f"You are already talking with {found.handle}.")
        return
    await chat.arrive(await open_session(chat.services, found, seat.visited.get(found.id) or seat.key or new_key()))
    flags = {"--model": seat.flags.model, "--allow": seat.flags.allow, "--network": seat.flags.network}
    if seat.request is not seat.flags and (given := [flag for flag, value in flags.items() if value]):
        chat.screen.note(f"{found.handle} runs without {' and '.join(given)}, which you gave for another agent.")


def models(chat: "Chat") -> list[tuple[str, str]]:
    config, project = chat.services.file.current(), chat.talk.agent.project
    found = [(config.name_in(project, item), item.entry.model) for item in config.visible_connections(project)]
    return [*found, (_clearing(chat), "the agent's own choice, with its fallbacks")]


def _clearing(chat: "Chat") -> str:
    """A connection that is called `auto` keeps its name."""
    return "-" if chat.services.file.current().find_connection(_AUTO, chat.talk.agent.project) else _AUTO


async def model(chat: "Chat", name: str) -> None:
    seat, talk, config = chat.seat, chat.talk, chat.services.file.current()
    now = seat.request.model or talk.state.chosen_model or _clearing(chat)
    if not (name := name or await _pick_name(chat, "Models", models(chat), now, "/model NAME")):
        return
    project = talk.agent.project
    chosen = None if name in ("-", _clearing(chat)) else config.name_in(project, config.connection(name, project))
    await talk.choose_model(chosen)
    if seat.request is seat.flags:
        seat.flags = replace(seat.flags, model=None)
    chat.readings.forget()
    fixed = f"This session now uses {chosen}, with no fallbacks. /model {_clearing(chat)} clears that."
    chat.screen.note(fixed if chosen else "This session now uses the agent's own choice of model.")
