"""The warm containers of one supervisor: which one a command gets, how many there are, and when they end."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from pepe.sandbox.command import Command, Notify, Outcome, Place, SandboxError, Settings
from pepe.sandbox.docker.container import Container
from pepe.sandbox.docker.engine import Engine
from pepe.sandbox.docker.owner import Owner
from pepe.sandbox.docker.pull import pull
from pepe.sandbox.docker.spec import Spec
from pepe.sandbox.shares import Places
from pepe.sandbox.tasks import in_thread, to_the_end


@dataclass(frozen=True)
class Caps:
    per_folder: int = 4
    total: int = 32
    idle_seconds: float = 300
    tidy_seconds: float = 60


class Pool:
    def __init__(self, engine: Engine, home: Path, caps: Caps | None = None) -> None:
        """Blocks. The pool takes over the engine, and closes it."""
        self._engine = engine
        self._owner = Owner(home)
        self._caps = caps or Caps()
        self._live: dict[str, Container] = {}
        self._idle_since: dict[Container, float] = {}
        self._room = Places(self._caps.total)
        self._room_in: WeakValueDictionary[tuple[str, Path], asyncio.Semaphore] = WeakValueDictionary()
        self._pulling: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tidier: asyncio.Task[None] | None = None
        self._all_removed = True

    @property
    def containers(self) -> int:
        return len(self._live)

    async def run(self, command: Command, place: Place, settings: Settings, notify: Notify) -> Outcome:
        if self._tidier is None:
            self._tidier = asyncio.create_task(self._tidy())
            if warning := self._engine.facts.warning:
                notify(warning)
        spec = Spec.of(place, settings)
        async with self._turn(spec, command.timeout_ms):
            container = await self._warm(spec) or await self._start(spec, notify)
            try:
                return await container.run(command)
            finally:
                if container.reusable:
                    self._idle_since[container] = time.monotonic()
                else:
                    await self._remove([container])

    async def close(self) -> None:
        """Call this once no command is running."""
        if self._tidier:
            self._tidier.cancel()
            await asyncio.wait([self._tidier])
        await self._remove(self._live.values())
        await in_thread(lambda: self._owner.release(clean=self._all_removed))
        self._engine.close()

    @asynccontextmanager
    async def _turn(self, spec: Spec, timeout_ms: int) -> AsyncIterator[None]:
        in_folder = self._room_in.setdefault(spec.key, asyncio.Semaphore(self._caps.per_folder))
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(timeout_ms / 1000):
                    await held.enter_async_context(in_folder)
                    await held.enter_async_context(self._room.taken(spec.place.shared))  # that folder is the project's
            except TimeoutError:
                raise SandboxError(
                    f"The command did not run: the sandbox stayed busy with others ({self._caps.per_folder} at once "
                    f"in a folder, {self._caps.total} in all). Try again when one has ended."
                ) from None
            yield

    async def _warm(self, spec: Spec) -> Container | None:
        """The last one used that still answers. Those made from other settings end here."""
        while container := next((idle for idle in reversed(self._idle_since) if idle.spec.key == spec.key), None):
            del self._idle_since[container]
            fit = False
            try:
                fit = container.spec.digest == spec.digest and await container.answers()
            finally:
                if not fit:
                    await self._remove([container])
            if fit:
                return container
        return None

    async def _start(self, spec: Spec, notify: Notify) -> Container:
        image = spec.settings.image
        async with self._pulling[image]:
            if not await in_thread(lambda: self._engine.has_image(image)):
                await pull(self._engine, image, notify)
        container = Container(self._engine, spec)
        self._live[container.name] = container
        try:
            if len(self._live) > self._caps.total:
                await self._remove(list(self._idle_since)[:1])
            await container.start(self._owner.labels)
        except BaseException:
            await self._remove([container])
            raise
        return container

    async def _remove(self, containers: Iterable[Container]) -> None:
        ending = list(containers)
        for container in ending:
            self._idle_since.pop(container, None)
            del self._live[container.name]
        removals = (asyncio.to_thread(self._remove_or_remember, container) for container in ending)
        await to_the_end(asyncio.gather(*removals))

    def _remove_or_remember(self, container: Container) -> None:
        try:
            container.remove()
        except SandboxError:
            self._all_removed = False

    async def _tidy(self) -> None:
        while True:
            with suppress(SandboxError, OSError):  # the next round tries again
                await in_thread(lambda: self._owner.sweep(self._engine, self._live.__contains__))
            await asyncio.sleep(self._caps.tidy_seconds)
            stale = time.monotonic() - self._caps.idle_seconds
            await self._remove(container for container, since in self._idle_since.items() if since <= stale)
