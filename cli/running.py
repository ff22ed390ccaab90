"""Running a command's work inside a supervisor that cleans up however the command ends."""

import asyncio
import logging
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pepe.cli import terminal
from pepe.cli.options import config_file
from pepe.supervisor.core import supervisor
from pepe.supervisor.slots.services import Services

T = TypeVar("T")


def supervised(work: Callable[[Services], Awaitable[T]]) -> T:
    async def inside() -> T:
        async with supervisor(config_file()) as services:
            return await work(services)

    terminal.reserve_stdout()
    return interruptible(inside)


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
