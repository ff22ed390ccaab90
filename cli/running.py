"""Running a command's work inside a supervisor that cleans up however the command ends."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pepe.cli import terminal
from pepe.cli.options import config_file
from pepe.protocol.folders import OWN
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.slots.services import Services

T = TypeVar("T")


def supervised(work: Callable[[Services], Awaitable[T]], *, attended: bool = True) -> T:
    return _supervised(work, config_file(), attended=attended)


def supervised_here(work: Callable[[Services], Awaitable[T]], trust: bool | None, project: str | None) -> T:
    """With the current folder's .pepe/, if the user trusts it. `trust` and `project` are the command's options."""
    with _config_here(trust, project) as file:
        return _supervised(work, file)


def _supervised(work: Callable[[Services], Awaitable[T]], file: ConfigFile, *, attended: bool = True) -> T:
    async def inside() -> T:
        async with supervisor(file, attended=attended) as services:
            return await work(services)

    terminal.reserve_stdout()
    return interruptible(inside)


@contextmanager
def _config_here(trust: bool | None, project: str | None) -> Iterator[ConfigFile]:
    file = config_file()
    # Loaded on need, so that a folder without one costs a single look.
    if os.path.lexists(OWN):
        from pepe.cli.trust_question import settle

        if contents := settle(file, folder := Path.cwd(), trust):
            from pepe.supervisor.trust.loading import loaded

            with loaded(file.home, folder, contents, project, terminal.warn) as file:
                yield file
            return
    yield file


def interruptible(work: Callable[[], Awaitable[T]]) -> T:
    """A signal cancels the work and lets it clean up. A second one ends the process at once."""
    received: list[int] = []

    async def main() -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task

        def interrupt(number: int) -> None:
            received.append(number)
            signal.signal(number, signal.SIG_DFL)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # One that the parent ignores, as under nohup, stays ignored.
            if signal.getsignal(number) is not signal.SIG_IGN:
                loop.add_signal_handler(number, interrupt, number)
        return await work()

    logging.basicConfig(format="internal error: %(message)s", level=logging.ERROR)
    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        sys.exit(128 + received[0] if received else 1)
