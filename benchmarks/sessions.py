"""Opening a session of 10,000 entries, and what compacted history adds to a step."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable

import cold_run

from pepe.protocol.events import ignore
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import ScriptedModel
from pepe.supervisor.sessions.summaries import summary_note
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.conversation import Conversation, open_session
from pepe.supervisor.turn.request import TurnRequest

_ENTRIES, _KEPT, _TURNS, _OPENINGS = 10_000, 20, 100, 11
_TEXT = "A line of the kind that people and models write to each other. " * 8


def measure() -> dict[str, float]:
    """Medians, in milliseconds."""
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(cold_run.script) as model:
        file = ConfigFile(Home.at(folder))
        with file.edit() as draft:
            draft.section("models")["main"] = {"base_url": model.base_url, "model": "scripted"}
            draft.section("agents")["assistant"] = {}
        return asyncio.run(_measure(file))


async def _measure(file: ConfigFile) -> dict[str, float]:
    async with supervisor(file) as services:
        for key, entries in (("whole", _ENTRIES), ("short", 2 * _KEPT), ("long", _ENTRIES), ("longer", 10 * _ENTRIES)):
            await _fill(await _open(services, key), entries, compact=key != "whole")

        async def with_tree() -> None:
            (await (await _open(services, "whole")).tree()).branch()

        async def turn(key: str) -> None:
            await (await _open(services, key)).send(TurnRequest("Any tea?"), ignore)

        opened = await _by_turns(
            _OPENINGS, lambda: _open(services, "whole"), lambda: _open(services, "long"), with_tree
        )
        turns = await _by_turns(_TURNS, lambda: turn("short"), lambda: turn("longer"))
    return dict(zip(("open", "open_compacted", "open_tree", "turn_short", "turn_long"), opened + turns, strict=True))


async def _open(services: Services, key: str) -> Conversation:
    """From the store, as a new process would."""
    services.conversations.clear()
    return await open_session(services, services.file.current().agent(), key)


async def _fill(talk: Conversation, entries: int, *, compact: bool) -> None:
    for at in range(entries):
        talk.journal.add({"role": ("user", "assistant")[at % 2], "content": f"{at} {_TEXT}"})
    if compact:
        talk.journal.replace([summary_note(_TEXT), *talk.messages[-_KEPT:]], "builtin")
    await talk.journal.stored()


async def _by_turns(rounds: int, *works: Callable[[], Awaitable[object]]) -> list[float]:
    """They alternate, so that a busy spell of the machine falls on all."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            began = time.perf_counter()
            await work()
            taken.append((time.perf_counter() - began) * 1000)
    return [statistics.median(taken) for taken in times]
