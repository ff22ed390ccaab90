"""Pepe as users run it: a stored session, the gate, the trace and the ledger, and the tool in a confined worker."""

import inspect
import json
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import work

from pepe.cli.serve import tune_collector
from pepe.protocol.events import AssistantDelta, Emit, Event
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.core import supervisor
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn import clock
from pepe.supervisor.turn.conversation import Conversation, new_key, open_session
from pepe.supervisor.turn.request import TurnRequest


def furnish(folder: Path, url: str) -> Home:
    home = Home.at(folder)
    (home.make(home.plugins) / "adding.py").write_text(f"{inspect.getsource(work.add)}\n\ntools = [add]\n")
    agent = {"system_prompt": work.INSTRUCTIONS, "tools": ["add"], "auto_approve": ["add"]}
    model = {"base_url": url, "model": "light", "api_key": "${PEERS_KEY}", "context_window": 1_000_000}
    home.config.write_text(json.dumps({"models": {"main": model}, "agents": {"assistant": agent}}))
    return home


async def _session(services: Services, history: work.History) -> Conversation:
    session = await open_session(services, services.file.current().agent(None), new_key())
    sent = {clock.SENT: clock.time_note(services.file.current(), time.time())}
    for message in history:
        session.journal.add(message | sent if message["role"] == "user" else message)
    await session.journal.stored()
    return session


@asynccontextmanager
async def running(url: str) -> AsyncIterator[Services]:
    with tempfile.TemporaryDirectory() as folder:
        async with supervisor(ConfigFile(furnish(Path(folder), url)), attended=False) as services:
            tune_collector()
            yield services


async def streamed(run: Callable[[TurnRequest, Emit], Awaitable[object]], request: TurnRequest) -> str:
    pieces: list[str] = []

    def follow(event: Event) -> None:
        if isinstance(event, AssistantDelta):
            pieces.append(event.text)

    await run(request, follow)
    return "".join(pieces)


@asynccontextmanager
async def contestant(url: str, history: work.History) -> AsyncIterator[work.Turn]:
    async with running(url) as services:
        # One for each turn, so that all begin with the same history.
        sessions = [await _session(services, history) for _ in range(work.planned_turns())]
        yield lambda prompt: streamed(sessions.pop().send, TurnRequest(prompt))


if __name__ == "__main__":
    work.main(contestant)
