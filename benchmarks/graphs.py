"""What the engine adds to a node, early and late in a run, and what waiting runs cost a server."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
from load import processes
from load.stage import Stage, staged

from pepe.protocol.events import Done, Event, RunStarted
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.core import supervisor
from pepe.supervisor.graphs import library, runs
from pepe.supervisor.slots.services import Services

WAITING = 10_000
_STEPS, _RUNS, _ENDS = 100, 20, 10
_AT_ONCE = 100
_SETTLE_SECONDS = 5
_TEXT = "A line of the kind that people and models write to each other. " * 32


def node_costs() -> dict[str, float]:
    """Medians, in milliseconds."""
    with tempfile.TemporaryDirectory() as folder:
        file = ConfigFile(home := Home.at(folder))
        with file.edit() as draft:
            draft.section("agents")["assistant"] = {"tools": ["read_file"]}
        (home.make(home.workspace("default", "assistant")) / "notes").write_text(_TEXT)
        return asyncio.run(_node_costs(file))


async def _node_costs(file: ConfigFile) -> dict[str, float]:
    call = {"type": "tool", "tool": "read_file", "args": {"path": "{{input}}"}}
    nodes = [{"id": f"n{at}", "next": f"n{at + 1}" if at + 1 < _STEPS else "end", **call} for at in range(_STEPS)]
    async with supervisor(file) as services:
        graph = await _imported(services, nodes)
        timed = [await _timed(services, graph) for _ in range(_RUNS + 1)][1:]

    def median(of: Callable[[float, float], float], steps: slice) -> float:
        return statistics.median(of(*step) for run in timed for step in run[steps]) * 1000

    def engine(whole: float, traced: float) -> float:
        return whole - traced

    return {
        "engine": median(engine, slice(None)),
        "early": median(engine, slice(_ENDS)),
        "late": median(engine, slice(-_ENDS, None)),
        "tool_node": median(lambda whole, traced: whole, slice(None)),
    }


async def _timed(services: Services, graph: library.StoredGraph) -> list[tuple[float, float]]:
    """For each step, the seconds since the one before was stored, and those of them within its traced run."""
    stored, edges = [time.perf_counter()], []

    def on_step(step: runs.Step) -> None:
        if step.finished:
            stored.append(time.perf_counter())

    def emit(event: Event) -> None:
        if isinstance(event, RunStarted | Done):
            edges.append(time.perf_counter())

    run = await runs.start(services, graph, "notes", on_step=on_step, emit=emit)
    if (run.steps, run.output) != (_STEPS, _TEXT):
        raise RuntimeError(f"The run went wrong: {run}")
    return [(stored[at + 1] - stored[at], edges[2 * at + 1] - edges[2 * at]) for at in range(_STEPS)]


def waiting_costs() -> dict[str, float]:
    """Megabytes of one server, before and after another process has left runs waiting in its home."""
    with staged({"agents": {"assistant": {}}}, {}, {}) as stage:
        before = _settled(stage)
        waiting = asyncio.run(_leave_waiting(stage.home))
        after = _settled(stage)
        if errors := stage.logged_errors():
            raise RuntimeError(f"The server logged: {errors[0]}")
    return {"waiting": waiting, "before": before, "after": after}


def _settled(stage: Stage) -> float:
    """Once it has looked for abandoned runs several times."""
    time.sleep(_SETTLE_SECONDS)
    httpx.get(f"http://127.0.0.1:{stage.port}/health", trust_env=False).raise_for_status()
    return processes.megabytes(stage.pid)


async def _leave_waiting(home: Path) -> int:
    async with supervisor(ConfigFile(Home.at(str(home)))) as services:
        graph = await _imported(services, [{"id": "ask", "type": "human", "ask": "Publish this?\n{{input}}"}])
        for _ in range(WAITING // _AT_ONCE):
            await asyncio.gather(*(runs.start(services, graph, _TEXT) for _ in range(_AT_ONCE)))
        return len(runs.listed(services, status=runs.Status.WAITING_HUMAN, limit=2 * WAITING))


async def _imported(services: Services, nodes: list[dict[str, Any]]) -> library.StoredGraph:
    data = {"name": "bench", "agent": "assistant", "entry": nodes[0]["id"], "max_steps": _STEPS, "nodes": nodes}
    return (await library.import_graph(services, data)).stored
