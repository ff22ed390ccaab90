"""Giving the watchdog time to judge a worker between calls, which a check would otherwise outrun."""

import asyncio
import sys
import time

from pepe.workers import usage
from pepe.workers.watchdog import IDLE_SHARE, INTERVAL_SECONDS, SETTLING_SECONDS
from pepe.workers.worker import Worker

_PATIENCE_SECONDS = 10.0
# Under the watchdog's share, since a busy machine gives a spinning thread less than it would take.
_BUSY_SHARE = IDLE_SHARE / 4


async def keeps_busy(workers: list[Worker]) -> bool:
    """Waits until these idle workers are quiet or ended. True if they outlast the wait while over their share."""
    if sys.platform != "linux" or not workers:
        return False
    began = quiet_at = now = time.monotonic()
    cpu, used = _cpu(workers), 0.0
    while now - began < _PATIENCE_SECONDS:
        await asyncio.sleep(INTERVAL_SECONDS)
        before, cpu, now = cpu, _cpu(workers), time.monotonic()
        spent = max((seconds - before.get(pid, seconds) for pid, seconds in cpu.items()), default=0)
        if now - began > SETTLING_SECONDS:
            used += spent
        if spent > _BUSY_SHARE * INTERVAL_SECONDS:
            quiet_at = now + SETTLING_SECONDS  # it may work in bursts
        if not cpu or now >= quiet_at:
            return False
    return used > IDLE_SHARE * (now - began)


def _cpu(workers: list[Worker]) -> dict[int, float]:
    pids = [pid for worker in workers if not worker.ended and (pid := worker.pid)]
    return {pid: usage.cpu_seconds(group or [pid], with_reaped=True) for pid, group in usage.members(pids).items()}
