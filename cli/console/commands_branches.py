"""The commands that change what the model is sent. None of them erases anything."""

import asyncio
import re
from functools import partial
from typing import TYPE_CHECKING

from pepe.cli.console.commands_choices import pick
from pepe.cli.console.outline import LEGEND, gist, outline
from pepe.protocol.errors import UsageError
from pepe.supervisor.sessions.tree import Role
from pepe.supervisor.turn.conversation import new_key

if TYPE_CHECKING:
    from pepe.cli.console.chat import Chat


async def tree(chat: "Chat", argument: str) -> None:
    if argument:
        entry = _entry(argument, "/tree")
    elif not (rows := await asyncio.to_thread(outline, await chat.talk.tree())):
        return chat.screen.note("This session is empty.")
    else:
        here = next((at for at, row in enumerate(rows) if row.here), None)
        picked = await pick(chat, f"Go on from ({LEGEND})", [row.label for row in rows], here, "/tree ENTRY")
        if picked is None:
            return None
        entry = rows[picked].entry
    said = await chat.talk.go_to(entry)
    chat.screen.note(f"The conversation goes on from {'before ' if said else ''}#{entry}.")
    await chat.replay()
    return chat.screen.offer(said.shown) if said else None


async def fork(chat: "Chat", argument: str) -> None:
    if argument:
        entry = _entry(argument, "/fork")
    else:
        branch = await asyncio.to_thread((await chat.talk.tree()).branch)
        if not (yours := [item for item in branch if item.role is Role.USER]):
            return chat.screen.note("There is no message of yours to fork from.")
        labels = [f"#{item.id} {gist(item)}" for item in yours]
        if (picked := await pick(chat, "Fork from", labels, len(labels) - 1, "/fork ENTRY")) is None:
            return None
        entry = yours[picked].id
    origin = chat.talk.session.key
    talk, said = await chat.talk.fork(entry, new_key())
    await chat.arrive(talk, fork_of=origin)
    return chat.screen.offer(said.shown) if said else None


def _entry(argument: str, command: str) -> int:
    if not (found := re.fullmatch(r"#?([0-9]{1,15})", argument)):
        raise UsageError(f"{argument[:80]!r} is not an entry's number. {command} alone lists them.")
    return int(found[1])


async def undo(chat: "Chat", argument: str) -> None:
    said = await chat.talk.undo()
    chat.readings.forget()
    chat.screen.note("Your last message and its answer are out of the conversation. What tools did stays done.")
    chat.screen.offer(said.shown)


async def retry(chat: "Chat", argument: str) -> None:
    await chat.work(partial(chat.talk.retry, chat.request, chat.emit))


async def compact(chat: "Chat", focus: str) -> None:
    async def run() -> None:
        if not await chat.talk.compact(chat.request, chat.emit, focus):
            chat.screen.note("There is too little to compact.")

    await chat.work(run)
