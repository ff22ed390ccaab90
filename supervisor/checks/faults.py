"""Standing between a supervisor and its pool, to see each call and to make one fail in its worker."""

import asyncio
import tempfile
import time
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, cast

from pepe.protocol.errors import PepeError
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.wire import Phase
from pepe.supervisor.plugins.calls import LOAD, Plugins
from pepe.supervisor.slots.occupancy import elapsed_ms
from pepe.supervisor.store.health import TallyKey
from pepe.workers.pool import Pool
from pepe.workers.spec import Call, Spec

SHORT_HANG_MS = 200
# A crash or a bad reply comes at once. A tight timeout on a busy machine must not turn it into a hang.
_PATIENCE_MS = 10_000
_SABOTEUR = Path(__file__).with_name("saboteur.py")


class Fault(StrEnum):
    CRASH = "crash"
    HANG = "hang"
    MALFORMED = "malformed"

    @property
    def reason(self) -> Reason:
        return Reason.TIMEOUT if self is Fault.HANG else Reason(self.value)


@dataclass(frozen=True)
class Delivery:
    """One call as the pool saw it. `ms` leaves start-up out, and `fault` is the one that struck it."""

    spec: Spec
    target: str
    timeout_ms: int
    ms: float
    value: Any = None
    error: PepeError | None = None
    fault: Fault | None = None


class _Sabotaged(Spec):
    @property
    def group(self) -> tuple[object, ...]:
        """Its own, so that no other call shares in the fault."""
        return *super().group, self.path


class Tap:
    """Takes the pool's place. `armed` has a fault for the next call of each target in it."""

    def __init__(self, plugins: Plugins, folder: Path, *, full_hang: bool = False) -> None:
        self.armed: dict[str, Fault] = {}
        self.deliveries: list[Delivery] = []
        self._pool = plugins.pool
        self._folder = folder
        self._full_hang = full_hang
        self._unseen: list[tuple[str, PluginFailure]] = []
        self._remember = plugins.health.remember
        plugins.health.remember = self._overhear  # type: ignore[method-assign]
        plugins.pool = cast(Pool, self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)

    def take_unseen(self, plugin: str | None = None) -> list[tuple[str, PluginFailure]]:
        """The failures recorded while no call was waiting, such as the watchdog's. Each is given once."""
        taken = [item for item in self._unseen if plugin in (None, item[0])]
        for item in taken:
            self._unseen.remove(item)
        return taken

    def _overhear(self, key: TallyKey, failure: PluginFailure) -> None:
        plugin, target, _ = key
        if target == LOAD:
            self._unseen.append((plugin, failure))
        self._remember(key, failure)

    async def warm(self, spec: Spec) -> None:
        """Nothing starts ahead of need, so that each start is seen, and belongs to one call."""

    async def call(self, spec: Spec, call: Call, timeout_ms: int) -> Any:
        kind, name = call.fields["kind"], call.fields["name"]
        target = name if kind in ("slot", "index") else f"{kind}:{name}"
        if fault := self.armed.pop(target, None):
            # A real fault would take the idle worker, so the next call must not find it either.
            self._end_idle(spec)
            spec = await asyncio.to_thread(self._sabotaged, spec)
            call = replace(call, fields={**call.fields, "kind": "fault", "name": fault.value, "args": [kind]})
            timeout_ms = self._deadline(fault, timeout_ms)
        began, struck = None, None
        try:
            await self._pool.ready(spec)
            began, struck = time.perf_counter(), fault
            value = await self._pool.call(spec, call, timeout_ms)
        except PepeError as error:
            ms = elapsed_ms(began) if began else 0
            self.deliveries.append(Delivery(spec, target, timeout_ms, ms, error=error, fault=struck))
            raise
        finally:
            if fault:
                self._end_idle(spec)
        self.deliveries.append(Delivery(spec, target, timeout_ms, elapsed_ms(began), value, fault=struck))
        return value

    def _end_idle(self, spec: Spec) -> None:
        for worker in self._pool.workers:
            if worker.spec.group == spec.group and worker.phase is Phase.IDLE:
                worker.end(PluginFailure(Reason.UNAVAILABLE, "it gave way to an injected fault", at_fault=False))

    def _deadline(self, fault: Fault, timeout_ms: int) -> int:
        if fault is not Fault.HANG:
            return max(timeout_ms, _PATIENCE_MS)
        return timeout_ms if self._full_hang else min(timeout_ms, SHORT_HANG_MS)

    def _sabotaged(self, spec: Spec) -> Spec:
        """The same plugin on the same terms, loaded through the saboteur. A worker cannot import that from here."""
        path = Path(tempfile.mkdtemp(prefix="fault-", dir=self._folder), _SABOTEUR.name)
        ending = f"\n__getattr__ = _load({spec.plugin!r}, {str(spec.path)!r})\n"
        path.write_text(_SABOTEUR.read_text(encoding="utf-8") + ending, encoding="utf-8")
        access = replace(spec.access, read=(*spec.access.read, spec.path))
        return _Sabotaged(**vars(replace(spec, path=path, access=access)))
