"""What 1,000 agents in 100 projects add to a turn, to a cold run, and to `pepe agent list --all`."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import cold_run

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.secrets import keep_in_file
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import ScriptedModel
from pepe.supervisor.tools.registry import BUILTIN_NAMES
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn

_PROJECTS, _AGENTS_EACH = 100, 10
_TURNS, _RUNS = 200, 11


def measure() -> dict[str, float]:
    """Medians. The two homes take turns, so that a busy spell of the machine falls on both."""
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(cold_run.script) as model:
        one = _home(Path(folder, "one"), model.base_url, 1, 1)
        fleet = _home(Path(folder, "fleet"), model.base_url, _PROJECTS, _AGENTS_EACH)
        turn_one, turn_fleet = asyncio.run(_turns(one, fleet))
        runs = [(cold_run.run(one)[0], cold_run.run(fleet)[0], _list(fleet)) for _ in range(_RUNS + 1)][1:]
    cold_one, cold_fleet, listing = map(statistics.median, zip(*runs, strict=True))
    return {
        "turn_one": turn_one,
        "turn_fleet": turn_fleet,
        "cold_one": cold_one,
        "cold_fleet": cold_fleet,
        "list": listing,
    }


def _home(root: Path, base_url: str, projects: int, agents: int) -> Home:
    """Each project has a connection with a key of its own, and each agent every tool, a persona and a route."""
    home = Home.at(root)
    with ConfigFile(home).edit() as draft:
        for number in range(projects):
            prefix = f"tenant{number}/" if number else ""
            if number:
                draft.section("projects", f"tenant{number}")["default_model"] = "main"
            key = keep_in_file(home, f"key{number}", f"sk-{number:03}-{'k' * 40}")
            draft.section("models")[f"{prefix}main"] = {"base_url": base_url, "model": "scripted", "api_key": key}
            for index in range(agents):
                draft.section("agents")[f"{prefix}agent{index}"] = {
                    "system_prompt": "You answer the customers of a small shop. " * 5,
                    "tools": list(BUILTIN_NAMES),
                    "can_message": [f"agent{(index + 1) % agents}"],
                }
    return home


async def _turns(one: Home, fleet: Home) -> list[float]:
    """Milliseconds for a memory_search and an answer, in a running supervisor."""
    async with supervisor(ConfigFile(one)) as small, supervisor(ConfigFile(fleet)) as large:
        times: tuple[list[float], list[float]] = ([], [])
        for _ in range(_TURNS):
            for services, taken in zip((small, large), times, strict=True):
                began = time.perf_counter()
                await run_turn(services, TurnRequest("Any tea?"))
                taken.append((time.perf_counter() - began) * 1000)
    return [statistics.median(taken) for taken in times]


def _list(home: Home) -> float:
    return cold_run.timed_pepe(home, ["agent", "list", "--all"], "AGENT")[0]
