"""`pepe serve`"""

import asyncio
import gc
import logging
import os
import signal
import socket
import stat
from collections.abc import Sequence
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import config_file
from pepe.protocol.errors import PepeError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.slots.services import Services

_COLLECT_AFTER = 5000, 3, 3

log = logging.getLogger("pepe.server")


def command(
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Listen here. The default is 127.0.0.1.", show_default=False)
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65_535,
            metavar="PORT",
            help="Listen on this, if not 4000; 0 takes a free one.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Serve the API, the dashboard, channels and schedules until stopped."""
    from pepe.supervisor.server.monitoring.logs import logging_to_stderr

    with logging_to_stderr():
        _listen(host, port)


def _listen(host: str | None, port: int | None) -> None:
    from pepe.supervisor.server.serving import listening

    file = config_file()
    settings = file.current().document.server
    with listening(settings.host if host is None else host, settings.port if port is None else port) as sockets:
        terminal.reserve_stdout()
        asyncio.run(_serve(file, sockets))


async def _serve(file: ConfigFile, sockets: Sequence[socket.socket]) -> None:
    """The first signal drains, the second cuts the draining short, and the third ends the process at once."""
    from pepe.supervisor.dashboard.app import routes
    from pepe.supervisor.retention.upkeep import upkeep
    from pepe.supervisor.server.serving import drain, serving
    from pepe.supervisor.tokens.describing import access_notes

    loop, signals = asyncio.get_running_loop(), asyncio.Queue[None]()
    stoppers = [number for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if _is_heard(number)]
    for number in stoppers:
        loop.add_signal_handler(number, signals.put_nowait, None)
    async with (
        supervisor(file, attended=False) as services,
        upkeep(services),
        serving(services, sockets, routes()) as site,
    ):
        for level, text in access_notes(file.home, file.current(), [host for host, _ in site.addresses]):
            log.log(logging.INFO if level == "ok" else logging.WARNING, text)
        tune_collector()
        for url in site.urls:
            log.info("listening", extra={"url": url})
            terminal.answer(f"Listening on {url}")
        await _offer_login(services, site.urls[0])
        await signals.get()
        waits = [asyncio.create_task(drain(site)), asyncio.create_task(signals.get())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for number in stoppers:
            signal.signal(number, signal.SIG_DFL)
        for wait in waits:
            wait.cancel()
        await asyncio.wait(waits)
    log.info("stopped")


async def _offer_login(services: Services, url: str) -> None:
    from pepe.supervisor.tokens import logins

    config, home = services.file.current(), services.file.home
    try:
        logins.announce(home, url)
        if not (config.document.dashboard.enabled and config.document.dashboard.print_link):
            return
        if _others_can_read_stdout():
            terminal.answer("For a link to the dashboard, run `pepe dashboard`: others may read this output.")
        else:
            terminal.answer(f"Dashboard: {await logins.new_link(services.database, logins.server_url(home, config))}")
    except (PepeError, OSError) as error:
        log.warning("warning", extra={"detail": f"No link to the dashboard was made: {error}"})


def _others_can_read_stdout() -> bool:
    """The journal, or a file that is not private. A terminal can inherit the journal's variable from a desktop."""
    mode = os.fstat(terminal.answers().fileno()).st_mode
    if stat.S_ISREG(mode):
        return bool(mode & (stat.S_IRGRP | stat.S_IROTH))
    return "JOURNAL_STREAM" in os.environ and not terminal.answers().isatty()


def _is_heard(number: int) -> bool:
    """One that the parent ignores, as under nohup, stays ignored."""
    return signal.getsignal(number) is not signal.SIG_IGN


def tune_collector() -> None:
    """A short command can put off collecting. In a server the cycles of finished turns would pile up meanwhile."""
    gc.freeze()
    gc.set_threshold(*_COLLECT_AFTER)
