"""The limits that rlimits miss: shared memory, tasks, CPU between calls, and the size of the data folder.

Samples are taken in threads of its own, so neither a full executor nor a large folder delays the look at memory.
A worker that has used no CPU since the last look cannot have changed, and costs one system call.
"""

import asyncio
import math
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.limits import MIB
from pepe.protocol.wire import Phase
from pepe.workers import footprint, usage
from pepe.workers.background import Background
from pepe.workers.footprint import Footprint
from pepe.workers.spec import Spec
from pepe.workers.usage import Unmeasurable, Usage
from pepe.workers.worker import Worker

INTERVAL_SECONDS = 0.25
# Thread pools, such as onnxruntime's, spin for a moment after their work.
SETTLING_SECONDS = 1.0
IDLE_BURST_SECONDS = 1.0
IDLE_SHARE = 0.1
_REST_PER_WALK = 4


@dataclass(eq=False)
class _Watched:
    worker: Worker
    folder: str
    cpu: float = 0
    held: Usage = field(default_factory=Usage)
    sampled_at: float = 0
    # The worker's count of calls when it was first seen idle, and when that was.
    idle_after: int | None = None
    idle_since: float = 0
    idle_cpu: float = 0


@dataclass(eq=False)
class _Folder:
    """All the workers that share a data folder share its quota. `stale`: one has run since the last walk."""

    watched: dict[Worker, _Watched] = field(default_factory=dict)
    stale: bool = False
    disturbed: bool = False
    due: float = 0


class Watchdog:
    def __init__(self) -> None:
        self._watched: dict[Worker, _Watched] = {}
        self._folders: dict[str, _Folder] = {}
        self._sampler = ThreadPoolExecutor(1, "pepe-watchdog")
        self._walkers = ThreadPoolExecutor(4, "pepe-watchdog-disk")
        self._background = Background()
        self._patrol: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()

    def watch(self, worker: Worker) -> None:
        """The worker is admitted, and so loads its plugin, only once its folder is known to be within the quota."""
        watched = self._watched[worker] = _Watched(worker, os.path.realpath(worker.spec.data_dir))
        self._folders.setdefault(watched.folder, _Folder()).watched[worker] = watched
        self._background.start(self._admit(watched))
        if self._patrol is None or self._patrol.done():
            self._patrol = self._background.start(self._keep_watch())

    def forget(self, worker: Worker) -> None:
        path = self._watched.pop(worker).folder
        folder = self._folders[path]
        del folder.watched[worker]
        folder.stale = True
        if not folder.watched:
            del self._folders[path]

    async def close(self) -> None:
        await self._background.close()
        for threads in (self._sampler, self._walkers):
            threads.shutdown(wait=False, cancel_futures=True)

    async def _admit(self, watched: _Watched) -> None:
        worker = watched.worker
        found = await self._measure(watched.folder, _max_files(worker.spec), [])
        if complaint := _disk_complaint(worker.spec, found, []):
            # A description that fails is remembered until the code changes, and deleting files is cure enough.
            worker.end(PluginFailure(Reason.OVER_LIMIT, complaint, at_fault=worker.spec.run_setup))
        else:
            worker.admit()

    async def _measure(self, path: str, max_files: int, paused: list[int]) -> Footprint | Unmeasurable:
        try:
            return await self._loop.run_in_executor(self._walkers, _walk, path, max_files, paused)
        except Exception as error:
            return Unmeasurable(str(error))

    async def _keep_watch(self) -> None:
        try:
            while self._watched:
                await asyncio.sleep(INTERVAL_SECONDS)
                await self._look()
        except Exception:
            for worker in list(self._watched):
                worker.end(PluginFailure(Reason.UNAVAILABLE, "its limits could not be checked", at_fault=False))
            raise

    async def _look(self) -> None:
        running = {watched: pid for watched in self._watched.values() if (pid := watched.worker.pid)}
        samples = await self._loop.run_in_executor(self._sampler, _sample, running) if sys.platform == "linux" else {}
        for watched in running:
            if watched.worker.ended:
                continue
            cpu, held = samples.get(watched, (watched.cpu, watched.held))
            self._folders[watched.folder].stale |= cpu != watched.cpu or watched not in samples
            if complaint := _process_complaint(watched, cpu, held, self._loop.time()):
                _end(watched.worker, complaint)
        for path, folder in self._folders.items():
            if folder.stale and folder.due <= self._loop.time():
                folder.stale, folder.due = False, math.inf
                self._background.start(self._check_folder(path, folder))

    async def _check_folder(self, path: str, folder: _Folder) -> None:
        # A tree that keeps changing could hide files from every walk, so for the next one its workers stand still.
        paused = [pid for worker in folder.watched if (pid := worker.pid)] if folder.disturbed else []
        max_files = max((_max_files(worker.spec) for worker in folder.watched), default=0)
        began = self._loop.time()
        found = await self._measure(path, max_files, paused)
        folder.due = self._loop.time() + _REST_PER_WALK * min(self._loop.time() - began, 1)
        folder.disturbed = isinstance(found, Footprint) and found.disturbed and not paused
        folder.stale |= folder.disturbed
        held = [watched.held for watched in folder.watched.values()]
        for worker in list(folder.watched):
            if complaint := _disk_complaint(worker.spec, found, held):
                _end(worker, complaint)


def _max_tasks(spec: Spec) -> int:
    return max(256, spec.limits.memory_mb // 2)


def _max_files(spec: Spec) -> int:
    return max(1024, spec.limits.disk_mb * 64)


def _sample(running: dict[_Watched, int]) -> dict[_Watched, tuple[float, Usage | Unmeasurable]]:
    forking = (
        pid for watched, pid in running.items() if watched.worker.spec.access.processes or not watched.worker.confined
    )
    groups = usage.members(forking)
    samples: dict[_Watched, tuple[float, Usage | Unmeasurable]] = {}
    for watched, pid in running.items():
        spec, pids = watched.worker.spec, groups.get(pid, [pid])
        cpu = usage.cpu_seconds(pids, with_reaped=pid in groups)
        try:
            held = watched.held
            if cpu != watched.cpu:
                max_memory = spec.limits.memory_mb * MIB
                held = usage.measure(pids, watched.folder, max_tasks=_max_tasks(spec), max_memory=max_memory)
            samples[watched] = cpu, held
        except (Unmeasurable, OSError) as error:
            samples[watched] = cpu, Unmeasurable(str(error))
    return samples


def _walk(folder: str, max_files: int, paused: list[int]) -> Footprint:
    try:
        _signal(paused, signal.SIGSTOP)
        if paused:
            time.sleep(0.001)  # a signal takes a moment to reach a thread on another core
        return footprint.measure(folder, max_files=max_files)
    finally:
        _signal(paused, signal.SIGCONT)


def _signal(groups: list[int], number: int) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def _process_complaint(watched: _Watched, cpu: float, held: Usage | Unmeasurable, now: float) -> str | None:
    if isinstance(held, Unmeasurable):
        return f"its limits cannot be checked: {held}"
    worker, spec = watched.worker, watched.worker.spec
    if worker.phase is not Phase.IDLE or watched.idle_after != worker.calls:
        watched.idle_after = worker.calls if worker.phase is Phase.IDLE else None
        watched.idle_since, watched.idle_cpu = now, 0
    elif watched.sampled_at >= watched.idle_since + SETTLING_SECONDS:
        allowance = IDLE_SHARE * (now - watched.sampled_at)
        watched.idle_cpu = max(0, watched.idle_cpu + max(0, cpu - watched.cpu) - allowance)
    watched.cpu, watched.held, watched.sampled_at = cpu, held, now
    megabytes = spec.limits.memory_mb
    allow = f"To allow more: pepe plugin grant {spec.plugin} --memory-mb"
    if held.tasks > _max_tasks(spec):
        found = f"it ran {held.tasks} threads and processes, over its limit of {_max_tasks(spec)}"
        return f"{found}, which grows with its memory. {allow} {4 * _max_tasks(spec)}"
    if held.memory > megabytes * MIB:
        found = f"it held {math.ceil(held.memory / MIB)} MiB of memory, over its limit of {megabytes} MiB"
        return f"{found}. {allow} {_enough(megabytes, held.memory)}"
    if watched.idle_cpu > IDLE_BURST_SECONDS:
        return (
            f"between calls it used over its limit of {IDLE_SHARE:.0%} of a CPU. Such work belongs in setup or a call"
        )
    return None


def _disk_complaint(spec: Spec, found: Footprint | Unmeasurable, held: list[Usage]) -> str | None:
    clear = f"Delete from {spec.data_dir}"
    if isinstance(found, Unmeasurable):
        return f"its disk limit cannot be checked: {found}. {clear} what it does not need"
    unlinked = {inode: size for each in held for inode, size in each.unlinked.items()}
    size = found.size + sum(unlinked.values()) + sum(each.unseen for each in held)
    megabytes = spec.limits.disk_mb
    allow = f"{clear}, or allow more: pepe plugin grant {spec.plugin} --disk-mb"
    if size > megabytes * MIB:
        taken = f"its data takes {math.ceil(size / MIB)} MiB of disk, over its limit of {megabytes} MiB"
        return f"{taken}. {allow} {_enough(megabytes, size)}"
    if found.files > (most := _max_files(spec)):
        return f"its data is over its limit of {most} files, which grows with its disk. {allow} {most // 32}"
    return None


def _enough(megabytes: int, used: int) -> int:
    return megabytes * max(2, used // (megabytes * MIB) + 1)


def _end(worker: Worker, complaint: str) -> None:
    worker.end(PluginFailure(Reason.OVER_LIMIT, complaint))
