"""The builtin sandbox: it hands each command to the backend that the settings choose.

A backend is imported when it is first used, and in a thread: docker-py alone takes longer than most commands.
"""

import asyncio
import importlib
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pepe.protocol.text import well_formed
from pepe.sandbox.command import Backend, Command, Notify, Outcome, Place, SandboxError, Settings
from pepe.sandbox.tasks import in_thread, to_the_end

if TYPE_CHECKING:
    from pepe.sandbox.docker.pool import Pool

# Linux's limit on one argument or variable.
_WORD_BYTES = 128 * 1024 - 1


class Sandbox:
    """`attended` says that someone reads the notices, so that `auto` may settle for `confined`."""

    def __init__(self, home: Path, *, attended: bool) -> None:
        self._home = home
        self.attended = attended
        self._pool: Pool | None = None
        self._connecting = asyncio.Lock()
        self._settled = False
        self._running: set[asyncio.Task[Outcome]] = set()
        self._closed = False

    async def run(self, command: Command, place: Place, settings: Settings, notify: Notify) -> Outcome:
        """Raises SandboxError. Cancelling the task ends the command and all that it started."""
        if self._closed:
            raise SandboxError("The command did not run: Pepe is shutting down.")
        task = asyncio.create_task(self._run(_checked(command), place, settings, notify))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            return await task
        except asyncio.CancelledError:
            if self._closed and (caller := asyncio.current_task()) and not caller.cancelling():
                raise SandboxError("The command was stopped: Pepe is shutting down.") from None
            raise

    @property
    def containers(self) -> int:
        return self._pool.containers if self._pool else 0

    def chosen(self, settings: Settings) -> Backend | None:
        """Where commands run, if that is known without asking an engine or the kernel."""
        if settings.backend is Backend.HOST:
            return Backend.HOST
        if settings.backend is Backend.AUTO and self._settled:
            return Backend.CONFINED
        return Backend.DOCKER if self._pool and settings.backend in (Backend.AUTO, Backend.DOCKER) else None

    async def close(self) -> None:
        """End every command and container."""
        self._closed = True
        await to_the_end(self._close())

    async def _close(self) -> None:
        for task in self._running:
            task.cancel()
        if self._running:
            await asyncio.wait(self._running)
        pool, self._pool = self._pool, None
        if pool:
            await pool.close()

    async def _run(self, command: Command, place: Place, settings: Settings, notify: Notify) -> Outcome:
        from pepe.sandbox import hints, local

        backend = await self._choose(settings, notify)
        if backend is Backend.DOCKER:
            assert self._pool
            outcome = await self._pool.run(command, place, settings, notify)
        elif backend is Backend.CONFINED:
            if "pepe.sandbox.confined" not in sys.modules:
                await asyncio.to_thread(importlib.import_module, "pepe.sandbox.confined")
            from pepe.sandbox.confined import run_confined

            outcome = await run_confined(command, place, settings)
        elif backend is Backend.WRAPPER:
            outcome = await local.run_wrapped(command, place, settings)
        elif backend is Backend.HOST:
            outcome = await local.run_on_host(command, place)
        else:
            raise SandboxError(f"There is no sandbox backend {backend!r}. See `pepe sandbox set --help`.")
        return replace(outcome, hint=outcome.hint or hints.hint_for(command, outcome, backend, settings))

    async def _choose(self, settings: Settings, notify: Notify) -> Backend:
        """`auto` keeps to its first choice: an engine that dies later is an error, not a weaker sandbox."""
        if settings.backend not in (Backend.AUTO, Backend.DOCKER):
            return settings.backend
        async with self._connecting:
            if settings.backend is Backend.AUTO and self._settled:
                return Backend.CONFINED
            if self._pool is None and (notice := await in_thread(lambda: self._connect(settings))):
                self._settled = True
                notify(notice)
                return Backend.CONFINED
        return Backend.DOCKER

    def _connect(self, settings: Settings) -> str | None:
        """Make the pool, or return the notice that `auto` does without."""
        from pepe.sandbox.docker.engine import Engine, NoEngine
        from pepe.sandbox.docker.pool import Pool

        try:
            engine = Engine()
        except NoEngine as absent:
            if settings.backend is not Backend.AUTO:
                raise
            from pepe.sandbox.choice import settle_for_confined

            return settle_for_confined(absent, settings, attended=self.attended)
        try:
            self._pool = Pool(engine, self._home)
        except SandboxError:
            engine.close()
            raise
        return None


def _checked(command: Command) -> Command:
    """Refuse what no process can be given, in the same words for every backend."""
    command = replace(command, program=well_formed(command.program), argv=tuple(map(well_formed, command.argv)))
    for name in command.env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise SandboxError(f"{name!r} cannot be the name of a variable. Take it out of `secrets.expose_env`.")
    for word in (command.program, *command.argv, *(f"{name}={value}" for name, value in command.env.items())):
        if "\0" in word:
            raise SandboxError("The command did not run: it holds a NUL character. Write that as an escape.")
        if len(os.fsencode(word)) > _WORD_BYTES:
            raise SandboxError("The command did not run: it is over 128 KiB. Write it to a file and run that.")
    return command
