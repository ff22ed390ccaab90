"""A server's life: listening, and draining when it is told to stop."""

import asyncio
import logging
import resource
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress

import uvicorn
from starlette.routing import Route

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.config.presence import SERVER
from pepe.supervisor.server import app
from pepe.supervisor.server.channels import keeping_channels
from pepe.supervisor.server.connections import Lobby
from pepe.supervisor.server.graph_runs import keep_graph_runs
from pepe.supervisor.server.schedules import keep_schedules
from pepe.supervisor.server.site import Site
from pepe.supervisor.server.threads import Threads
from pepe.supervisor.server.upkeep import Upkeep
from pepe.supervisor.server.websocket.frames import MESSAGE_BYTES
from pepe.supervisor.server.websocket.transport import GuardedSocket
from pepe.supervisor.slots.services import Services
from pepe.workers.background import Background

_BACKLOG = 4096
_MOST_FILES = 65_536
_FILES_A_CONNECTION = 3
_LAST_WORDS_SECONDS = 2

log = logging.getLogger("pepe.server")


class _Uvicorn(uvicorn.Server):
    _ticking: asyncio.Task[None] | None = None

    async def main_loop(self) -> None:
        self._ticking = asyncio.create_task(super().main_loop())
        try:
            await self._ticking
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise

    def stop(self) -> None:
        """At once: uvicorn looks at `should_exit` only ten times a second."""
        self.should_exit = True
        if self._ticking:
            self._ticking.cancel()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


@contextmanager
def listening(host: str, port: int) -> Iterator[list[socket.socket]]:
    """A socket for each of the host's addresses. Port 0 takes a free one."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError) as error:
        raise UsageError(f"{host!r} is no address of this machine: {error}. Try 127.0.0.1, or 0.0.0.0.") from None
    with ExitStack() as stack:
        sockets: list[socket.socket] = []
        for family, address in dict.fromkeys((family, address[0]) for family, *_, address in found):
            try:
                made = socket.create_server((str(address), port), family=family, backlog=_BACKLOG)
            except OSError as error:
                reason = str(error.strerror).partition(" (")[0]
                raise PepeError(f"Cannot listen on {address}, port {port}: {reason}. See --host and --port.") from None
            sockets.append(stack.enter_context(made))
            port = made.getsockname()[1]
        yield sockets


@asynccontextmanager
async def serving(
    services: Services, sockets: Sequence[socket.socket], further: Sequence[Route] = ()
) -> AsyncIterator[Site]:
    """It answers until the block ends, and then stops the turns that are left. `drain` lets them finish first."""
    asyncio.get_running_loop().set_default_executor(Threads())
    site = Site(services, tuple(made.getsockname()[:2] for made in sockets))
    lobby = Lobby(
        lambda: services.file.current().document.server,
        _raise_file_limit() // _FILES_A_CONNECTION,
        lambda refusal: keeper.monitoring.instruments.refusals.labels(refusal.code).inc(),
    )
    keeper, channels = Upkeep(services), AsyncExitStack()
    office = await channels.enter_async_context(keeping_channels(site, keeper.monitoring))
    server = _Uvicorn(
        uvicorn.Config(
            app.build(site, office, further),
            http=lobby.protocol(),
            ws=GuardedSocket,
            ws_max_size=MESSAGE_BYTES,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_LAST_WORDS_SECONDS,
        )
    )
    services.presence.announce(SERVER)
    clockwork = Background()
    clockwork.start(keep_schedules(site, keeper.monitoring))
    clockwork.start(keep_graph_runs(site))
    running = asyncio.create_task(server.serve(list(sockets)))
    try:
        yield site
    finally:
        site.turns.draining = True
        await clockwork.close()
        if cut := site.turns.cancel():
            log.warning("turns were cancelled", extra={"count": cut})
        await site.turns.finished()
        site.closing.set()
        server.stop()
        await running
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)
        await channels.aclose()
        await keeper.close()


async def drain(site: Site) -> None:
    """Refuse new turns, and wait a while for those that run. Meanwhile /health says so."""
    site.turns.draining = True
    log.info("draining", extra={"turns": site.turns.running.total})
    with suppress(TimeoutError):
        async with asyncio.timeout(site.services.file.current().document.server.drain_ms / 1000):
            await site.turns.finished()


def _raise_file_limit() -> int:
    """The usual limit is 1,024, and a conversation takes one for its client, its model and its session's lock."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
