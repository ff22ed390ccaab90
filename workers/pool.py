"""All of a supervisor's workers: started on need, reused while their spec holds, killed at the deadline."""

import asyncio
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.description import Description
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.wire import Phase
from pepe.sandbox.shares import may_take
from pepe.workers.background import Background
from pepe.workers.launcher import Launcher
from pepe.workers.spec import Call, Spec
from pepe.workers.watchdog import Watchdog
from pepe.workers.worker import Worker


def _retired(why: str) -> PluginFailure:
    return PluginFailure(Reason.UNAVAILABLE, why, at_fault=False)


def _revoked() -> PluginFailure:
    return PluginFailure(Reason.REVOKED, "its grants or secrets were changed", at_fault=False)


@dataclass(eq=False)
class _Group:
    """The workers of one plugin in one project. The dicts keep order: oldest first."""

    spec: Spec
    workers: set[Worker] = field(default_factory=set)
    starting: set[Worker] = field(default_factory=set)
    idle: dict[Worker, None] = field(default_factory=dict)
    waiting: dict[asyncio.Future[Worker], None] = field(default_factory=dict)

    def next_waiting(self) -> asyncio.Future[Worker] | None:
        while self.waiting:
            waiter = next(iter(self.waiting))
            del self.waiting[waiter]
            if not waiter.done():
                return waiter
        return None


class Pool:
    """`on_unseen_failure` hears of a worker that failed to start, or passed a limit, while no call was waiting.

    `on_change` hears of each worker that has become ready or has ended.
    """

    def __init__(
        self,
        on_unseen_failure: Callable[[Spec, PluginFailure], None],
        on_change: Callable[[Worker], None] = lambda worker: None,
    ) -> None:
        self._on_change = on_change
        self._on_unseen_failure = on_unseen_failure
        self._loop = asyncio.get_running_loop()
        self._launchers: list[Launcher] = []
        self._groups: dict[tuple[object, ...], _Group] = {}
        self._group_of: dict[Worker, _Group] = {}
        self._idle_since: dict[Worker, float] = {}
        self._held_back: dict[_Group, None] = {}
        self._sweep: asyncio.TimerHandle | None = None
        self._background = Background()
        self._watchdog = Watchdog()
        self._closed = False

    @property
    def confining(self) -> bool:
        """Whether workers are known to be confined on this machine."""
        return any(launcher.ready.is_set() and launcher.obstacle is None for launcher in self._launchers)

    @property
    def workers(self) -> list[Worker]:
        return list(self._group_of)

    def revoke(self, is_revoked: Callable[[Spec], bool]) -> None:
        """End the workers of these specs, in mid-call too, and fail the calls that wait for one."""
        for group in list(self._groups.values()):
            while is_revoked(group.spec) and (waiter := group.next_waiting()):
                waiter.set_exception(_revoked())
        for worker in self.workers:
            if is_revoked(worker.spec):
                worker.end(_revoked())

    def retire(self, worker: Worker) -> bool:
        """End an outdated worker, unless a call has it or is about to."""
        if idle := worker in self._idle_since:
            worker.end(_retired("its code or settings changed"))
        return idle

    def prepare(self) -> None:
        """Have the launcher start now, beside whatever the caller does next. A failure shows when it is needed."""
        with suppress(PluginFailure):
            self._current_launcher()

    async def launcher(self) -> Launcher:
        """The running launcher. Its start is Pepe's own cost, so it is outside every plugin's deadline."""
        launcher = self._current_launcher()
        while len(self._launchers) > 1:
            await self._launchers.pop(0).close()
        if not launcher.ready.is_set():
            await launcher.ready.wait()
        if launcher.failure:
            raise _retired(launcher.failure)
        return launcher

    def _current_launcher(self) -> Launcher:
        if self._closed:
            raise _retired("the supervisor is stopping")
        if not self._launchers or self._launchers[-1].failure:
            try:
                self._launchers.append(Launcher())
            except OSError as error:
                raise _retired(f"the worker launcher cannot start: {error}") from error
        return self._launchers[-1]

    async def warm(self, spec: Spec) -> None:
        """Have a worker start, if there is none, without waiting for it."""
        await self.launcher()
        group = self._group(spec)
        if not group.workers and self._has_room(spec):
            self._start(group)

    async def ready(self, spec: Spec) -> None:
        """Returns once a worker is idle. Raises PluginFailure."""
        await self.launcher()
        group = self._group(spec)
        self._release(group, await self._acquire(group))

    async def describe(self, spec: Spec) -> Description:
        """Load the plugin in a worker of its own, which is then ended."""
        await self.launcher()
        worker = await self._acquire(self._group(spec))
        worker.end(_retired("it was only asked for its description"))
        assert worker.description
        return worker.description

    async def call(self, spec: Spec, call: Call, timeout_ms: int) -> Any:
        """Raises PluginFailure or BadArguments. The deadline covers the wait for a worker."""
        await self.launcher()
        group, worker = self._group(spec), None
        began = delivered = self._loop.time()
        try:
            try:
                async with asyncio.timeout_at(began + timeout_ms / 1000):
                    worker = await self._acquire(group)
                    delivered = self._loop.time()
                    return await worker.call(call)
            except TimeoutError:
                raise _late(group, worker, timeout_ms, (delivered - began) * 1000) from None
        except PluginFailure as failure:
            failure.may_have_acted = worker is not None and worker.may_have_acted
            raise
        finally:
            if worker and worker.phase is Phase.CALLING:
                worker.end(_retired("its call timed out or was cancelled"))
            elif worker:
                self._release(group, worker)

    async def close(self) -> None:
        self._closed = True
        if self._sweep:
            self._sweep.cancel()
        for worker in self.workers:
            worker.end(_retired("the supervisor is stopping"))
        for group in list(self._groups.values()):
            while waiter := group.next_waiting():
                waiter.set_exception(_retired("the supervisor is stopping"))
        await self._watchdog.close()
        await self._background.close()
        while self._launchers:
            await self._launchers.pop().close()

    def _group(self, spec: Spec) -> _Group:
        if (group := self._groups.get(spec.group)) is None:
            group = self._groups[spec.group] = _Group(spec)
        elif group.spec is not spec:
            outdated, group.spec = group.spec != spec, spec
            for worker in [*group.idle, *group.starting] if outdated else ():
                worker.end(_retired("its code or settings changed"))
        return self._groups.setdefault(spec.group, group)

    async def _acquire(self, group: _Group) -> Worker:
        if group.idle:
            worker, _ = group.idle.popitem()
            del self._idle_since[worker]
            return worker
        waiter: asyncio.Future[Worker] = self._loop.create_future()
        group.waiting[waiter] = None
        self._grow(group)
        try:
            return await waiter
        except asyncio.CancelledError:
            group.waiting.pop(waiter, None)
            if waiter.done() and not waiter.cancelled() and not waiter.exception():
                self._release(group, waiter.result())
            raise

    def _grow(self, group: _Group) -> None:
        limits = group.spec.limits
        while not self._closed and len(group.starting) < len(group.waiting):
            if len(group.workers) >= limits.max_per_plugin:
                return
            if not self._has_room(group.spec):
                # Whichever worker ends next makes room for this group.
                self._held_back[group] = None
                if self._idle_since and self._has_room(group.spec, self._idle_since):
                    next(iter(self._idle_since)).end(_retired("another plugin needed its place"))
                return
            try:
                self._start(group)
            except PluginFailure as failure:
                if waiter := group.next_waiting():
                    waiter.set_exception(failure)

    def _has_room(self, spec: Spec, without: Container[Worker] = ()) -> bool:
        """Whether its project could start a worker, if these were ended."""
        projects = [worker.spec.project_id for worker in self._group_of if worker not in without]
        total = spec.limits.max_total
        return may_take(projects.count(spec.project_id), total - len(projects), total)

    def _start(self, group: _Group) -> None:
        if not self._launchers or self._launchers[-1].failure or not self._launchers[-1].ready.is_set():
            raise _retired("the worker launcher ended")
        try:
            group.spec.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            worker = Worker(group.spec, self._launchers[-1], self._changed, self._background.start)
        except OSError as error:
            raise _retired(f"its worker cannot start: {error}") from error
        self._group_of[worker] = group
        group.workers.add(worker)
        group.starting.add(worker)
        self._watchdog.watch(worker)

    def _changed(self, worker: Worker) -> None:
        self._on_change(worker)
        group = self._group_of[worker]
        was_starting = worker in group.starting
        group.starting.discard(worker)
        if not worker.ended:
            self._release(group, worker)
            return
        del self._group_of[worker]
        self._watchdog.forget(worker)
        group.workers.remove(worker)
        group.idle.pop(worker, None)
        self._idle_since.pop(worker, None)
        if was_starting and worker.spec == group.spec and not self._closed:
            if waiter := group.next_waiting():
                waiter.set_exception(worker.ended)
            elif worker.ended.at_fault:
                self._on_unseen_failure(worker.spec, worker.ended)
        elif worker.ended.reason is Reason.OVER_LIMIT and worker.phase is not Phase.CALLING:
            self._on_unseen_failure(worker.spec, worker.ended)
        self._held_back.setdefault(group)
        self._grow_held_back()
        if not (group.workers or group.waiting) and self._groups.get(group.spec.group) is group:
            del self._groups[group.spec.group]

    def _grow_held_back(self) -> None:
        needy, self._held_back = self._held_back, {}
        for group in needy:
            self._grow(group)

    def _release(self, group: _Group, worker: Worker) -> None:
        if worker.ended:
            return
        starved = any(
            other.waiting and not other.workers and self._has_room(other.spec, (worker,)) for other in self._held_back
        )
        if worker.spec is not group.spec and worker.spec != group.spec:
            worker.end(_retired("its code or settings changed"))
        elif starved and worker.calls:
            worker.end(_retired("another plugin needed its place"))
        elif waiter := group.next_waiting():
            waiter.set_result(worker)
        else:
            group.idle[worker] = None
            self._idle_since[worker] = self._loop.time()
            self._sweep = self._sweep or self._loop.call_later(worker.spec.limits.idle_ms / 1000, self._end_idle)
            self._grow_held_back()

    def _end_idle(self) -> None:
        self._sweep = None
        for worker, since in list(self._idle_since.items()):
            if worker.ended or (worker.spec.limits.keep_warm and len(self._group_of[worker].workers) == 1):
                continue
            if (due := since + worker.spec.limits.idle_ms / 1000) > self._loop.time():
                self._sweep = self._loop.call_at(due, self._end_idle)
                return
            worker.end(_retired("it was idle"))


def _late(group: _Group, worker: Worker | None, timeout_ms: int, waited_ms: float) -> PluginFailure:
    if worker:
        # A call that spent most of its time in the queue says little about the plugin.
        return PluginFailure(
            Reason.TIMEOUT, f"it gave no answer in {timeout_ms} ms", at_fault=waited_ms < timeout_ms / 2
        )
    if group.starting and group.starting == group.workers:
        return PluginFailure(Reason.STARTING, f"it was still starting after {timeout_ms} ms", at_fault=False)
    return PluginFailure(Reason.BUSY, f"no worker was free for {timeout_ms} ms", at_fault=False)
