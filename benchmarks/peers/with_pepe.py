"""Pepe as users run it: the gate, the trace and the ledger on, and the tool a plugin in a confined worker."""

import inspect
import json
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import work

from pepe.protocol.events import AssistantDelta, Event
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.core import supervisor
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn


def furnish(folder: Path, url: str) -> Home:
    home = Home.at(folder)
    (home.make(home.plugins) / "adding.py").write_text(f"{inspect.getsource(work.add)}\n\ntools = [add]\n")
    agent = {"system_prompt": work.INSTRUCTIONS, "tools": ["add"], "auto_approve": ["add"]}
    model = {"base_url": url, "model": "light", "api_key": "${PEERS_KEY}", "context_window": 1_000_000}
    home.config.write_text(json.dumps({"models": {"main": model}, "agents": {"assistant": agent}}))
    return home


@asynccontextmanager
async def contestant(url: str, history: work.History) -> AsyncIterator[work.Turn]:
    with tempfile.TemporaryDirectory() as folder:
        async with supervisor(ConfigFile(furnish(Path(folder), url)), attended=False) as services:

            async def turn(prompt: str) -> str:
                streamed: list[str] = []

                def follow(event: Event) -> None:
                    if isinstance(event, AssistantDelta):
                        streamed.append(event.text)

                await run_turn(services, TurnRequest(prompt, history=history), follow)
                return "".join(streamed)

            yield turn


if __name__ == "__main__":
    work.main(contestant)
