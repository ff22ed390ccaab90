"""One real turn in a temporary home, driven by a scripted model."""

import asyncio
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.events import Emit, Event, Fallback, SlotAnswered, ToolResult
from pepe.protocol.text import one_line
from pepe.sandbox import report
from pepe.sandbox.command import Backend, Settings
from pepe.sandbox.folder import Folder
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.schema import DEFAULT_PROJECT
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import Body, ScriptedModel, Step, call
from pepe.supervisor.installing.install import install
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn

_PLUGIN = Path(__file__).with_name("moody_memory.py")
_MEMORY = b"- The team drinks green tea.\n- We deploy on Tuesdays.\n- The backup runs at 02:00.\n"
_STEPS = {
    "the plugin answers": ("First, a memory plugin that works.", call("memory_search", query="tea")),
    "the plugin segfaults": ("This query makes it segfault.", call("memory_search", query="deploy")),
    "the plugin hangs": ("This one makes it spin and ignore SIGTERM.", call("memory_search", query="backup")),
    "the plugin is back": ("A new worker has taken its place.", call("memory_search", query="team")),
    "a shell command": ("Last, a command in the sandbox.", call("bash", command="wc -l MEMORY.md")),
}


@dataclass(frozen=True)
class Outcome:
    step: str
    failure: str | None
    by: str
    ms: float


async def take_tour(emit: Emit) -> list[Outcome]:
    """What each step came to, as the turn's own events tell it."""
    events: list[Event] = []

    def watch(event: Event) -> None:
        events.append(event)
        emit(event)

    backend = await asyncio.to_thread(_backend)
    script: list[Step] = [[f"[scripted model] {text}", made] for text, made in _STEPS.values()]
    with tempfile.TemporaryDirectory(prefix="pepe-demo-") as folder, ScriptedModel([*script, _conclude]) as model:
        file = _furnish(Home.at(folder), model.base_url, backend)
        async with supervisor(file) as services:
            await install(services, str(_PLUGIN), consent=lambda proposal: True, allow_unconfined=True)
            await run_turn(services, TurnRequest("Show me what happens when a plugin fails.", source="demo"), watch)
    return _outcomes(events, f"the {backend} sandbox")


def _backend() -> Backend:
    """Docker if the image is at hand: a demo should not start with a large download."""
    found = report.inspect(Settings(), attended=True)
    return Backend.DOCKER if found.image_present else Backend.CONFINED


def _furnish(home: Home, base_url: str, backend: Backend) -> ConfigFile:
    file = ConfigFile(home)
    with file.edit() as draft:
        draft.raw.update(
            models={"scripted": {"base_url": base_url, "model": "scripted"}},
            agents={"demo": {"tools": ["memory_search", "bash"], "auto_approve": ["bash"]}},
            slots={"memory": _PLUGIN.stem},
            slot_timeouts_ms={"memory": 500},
            sandbox={"backend": backend.value},
        )
    Folder(home.make(home.workspace(DEFAULT_PROJECT, "demo"))).write("MEMORY.md", _MEMORY)
    return file


def _conclude(body: Body) -> str:
    results = [one_line(message["content"], 100) for message in body["messages"] if message["role"] == "tool"]
    return "\n  ".join(
        ["[scripted model] The conversation never broke. These are the results that I was given:", *results]
    )


def _outcomes(events: list[Event], sandbox: str) -> list[Outcome]:
    outcomes: list[Outcome] = []
    steps, failure, by = iter(_STEPS), None, sandbox
    for event in events:
        if isinstance(event, Fallback):
            failure = event.reason
        elif isinstance(event, SlotAnswered):
            by = event.by
        elif isinstance(event, ToolResult):
            outcomes.append(Outcome(next(steps), "error" if event.error else failure, by, event.ms))
            failure, by = None, sandbox
    return outcomes
