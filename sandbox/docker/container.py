"""One container and its resident runner, from creation to removal."""

import asyncio
import secrets
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from docker.errors import APIError

from pepe.protocol.text import one_line
from pepe.sandbox.command import KILLED, Command, Outcome, SandboxError
from pepe.sandbox.docker import mounts
from pepe.sandbox.docker.engine import Engine
from pepe.sandbox.docker.spec import Spec, user_for
from pepe.sandbox.docker.stream import Stream
from pepe.sandbox.docker.wire import PING, STDERR, BrokenReply, Exchange, Frames
from pepe.sandbox.tasks import in_thread

# The kernel closes /proc/PID and ptrace for a process whose program cannot be read.
_BOOT = """set -e
printf %s "$1" >/.pepe/runner
cat /bin/sh >/.pepe/sh
chmod 111 /.pepe/sh
exec /.pepe/sh /.pepe/runner"""
_START_SECONDS = 30
_PING_SECONDS = 3
_GREETING_BYTES = 1024
_LOST = "The container ended under the command, which may have done part of its work. It was not run again."


@cache
def _runner() -> str:
    return Path(__file__).with_name("runner.sh").read_text()


class Container:
    """Whoever calls `start` must call `remove`, whatever came of it."""

    def __init__(self, engine: Engine, spec: Spec) -> None:
        # Known before the engine is asked, so that a container whose creation was cut short can be removed.
        self.name = f"pepe-{secrets.token_hex(8)}"
        self.spec = spec
        self.reusable = False
        self._engine = engine
        self._streams: list[Stream] = []
        self._frames = Frames()
        self._sealed = False

    async def start(self, labels: Mapping[str, str]) -> None:
        await in_thread(lambda: self._launch(labels))
        if (complaint := await self._ping(_START_SECONDS)) is not None:
            raise self._unfit(complaint)
        await mounts.verify(self.spec, self.run)

    def _launch(self, labels: Mapping[str, str]) -> None:
        engine = self._engine
        mounts.refuse_engine_socket(self.spec, engine.socket_path)
        remedy = "See `pepe sandbox show`. If Pepe itself runs in a container, set the sandbox's `host_paths`."
        with engine.doing("create a container", remedy):
            engine.create(self.name, self.spec.config(engine.facts, labels))
        with engine.doing("start a container"):
            self._streams.append(engine.attach_stdin(self.name))
            engine.api.start(self.name)
            try:
                argv = ["/bin/sh", "-c", _BOOT, "sh", _runner()]
                self._streams.append(engine.execute(self.name, argv, user_for(engine.facts)))
            except APIError as error:
                raise self._unfit("it ended at once") from error

    def _unfit(self, reason: str) -> SandboxError:
        return SandboxError(
            f"A container of {self.spec.settings.image} cannot run commands ({reason}). "
            "It needs /bin/sh, cat, chmod and rm: choose another with `pepe sandbox set --image NAME`."
        )

    async def answers(self) -> bool:
        """Asked before each command: once one has been sent, it is too late to give it to another container."""
        return await self._ping(_PING_SECONDS) is None

    async def _ping(self, seconds: float) -> str | None:
        """None if the runner is ready and has said nothing else. Otherwise what went wrong."""
        said = b""
        try:
            async with asyncio.timeout(seconds):
                await self._streams[-1].write(PING)
                while said not in (b"ready\n", b"exposed\n") and len(said) < _GREETING_BYTES:
                    for stream, payload in await self._receive():
                        said += payload if stream == STDERR else b" " + payload
        except (BrokenReply, OSError):  # which includes TimeoutError
            pass
        self._sealed = said == b"ready\n"
        if self._sealed or said == b"exposed\n":
            return None
        return one_line(said.decode(errors="replace")) or "it gave no answer"

    async def run(self, command: Command) -> Outcome:
        """Unless the container is `reusable` afterwards, the command may still be running until `remove`."""
        self.reusable = False
        exchange = Exchange(command, self.spec.place.cwd)
        deadline = asyncio.timeout(command.timeout_ms / 1000)
        try:
            async with deadline:
                await self._streams[-1].write(exchange.request)
                while (status := exchange.status) is None:
                    for frame in await self._receive():
                        exchange.receive(*frame)
        except (BrokenReply, OSError):
            late = deadline.expired()
            return Outcome(exchange.finish(), KILLED, timed_out=late, hint=None if late else _LOST)
        # Where the kernel leaves the runner open to commands, each command gets a container of its own.
        self.reusable = self._sealed
        return Outcome(exchange.finish(), status)

    async def _receive(self) -> list[tuple[int, bytes]]:
        if not (data := await self._streams[-1].read()):
            raise BrokenReply("the stream ended")
        return list(self._frames.feed(data))

    def remove(self) -> None:
        """Blocks. Closing the streams is enough to end the container, so it also ends if the engine's call fails."""
        while self._streams:
            self._streams.pop().close()
        self._engine.remove(self.name)
