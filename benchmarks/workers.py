"""What isolation costs: a warm call, a worker's start and memory, and the way from a deadline to the fallback."""

import asyncio
import re
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from pepe.protocol.events import ignore
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.core import supervisor
from pepe.supervisor.slots import memory
from pepe.supervisor.slots.occupancy import Occupancy
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.request import TurnRequest

_PLUGIN = """
slot = "memory"
def search(agent_name, query, opts):
    while query == "hang":
        pass
    return [{"file": "MEMORY.md", "entry": query}]
"""
_TIMEOUT_MS = 100


def measure() -> dict[str, float]:
    """Medians in milliseconds, through the slot as a turn calls it: edit check, breaker, validation and record.

    `idle_mb` is there only where workers are confined.
    """
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_measure(ConfigFile(Home.at(folder))))


async def _measure(file: ConfigFile) -> dict[str, float]:
    plugin = file.home.make(file.home.plugins) / "bench.py"
    plugin.write_text(_PLUGIN)
    with file.edit() as draft:
        draft.raw.update(slots={"memory": "bench"}, slot_timeouts_ms={"memory": _TIMEOUT_MS})
    async with supervisor(file) as services:
        slots = await slots_for(services, TurnRequest(""), ignore)

        async def start() -> float:
            plugin.touch()
            return await _search(slots, "tea", "bench")

        async def fall_back() -> float:
            await _search(slots, "tea", "bench")
            return await _search(slots, "hang", None) - _TIMEOUT_MS

        await _search(slots, "tea", "bench")
        [worker] = (worker for worker in services.plugins.pool.workers if worker.calls)
        return {
            **({"idle_mb": _private_megabytes(worker.pid)} if worker.confined else {}),
            "warm_call": await _median(lambda: _search(slots, "tea", "bench"), 5000),
            "worker_start": await _median(start, 50),
            "fallback": await _median(fall_back, 20),
        }


def _private_megabytes(pid: int | None) -> float:
    """What ending the process would free: all but the pages that it shares with the launcher and other programs."""
    counts = re.findall(r"^Private_\w+:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
    return sum(map(int, counts)) * 1024 / 1e6


async def _search(slots: Occupancy, query: str, expected: str | None) -> float:
    began = time.perf_counter()
    answered = await memory.search(slots, "assistant", query, {})
    ms = (time.perf_counter() - began) * 1000
    if answered.plugin != expected:
        raise RuntimeError(f"{answered.plugin or 'the builtin'} answered {query!r}; is the machine busy?")
    return ms


async def _median(sample: Callable[[], Awaitable[float]], count: int) -> float:
    return statistics.median([await sample() for _ in range(count)])
