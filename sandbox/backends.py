"""The builtin sandbox: it hands each command to the backend that the settings choose."""

from pathlib import Path

from pepe.sandbox import local
from pepe.sandbox.command import Backend, Command, Notify, Outcome, Place, SandboxError, Settings


class Sandbox:
    """`attended` says that someone reads the notices, so that `auto` may settle for `confined`."""

    def __init__(self, home: Path, *, attended: bool) -> None:
        self._home = home
        self._attended = attended

    async def run(self, command: Command, place: Place, settings: Settings, notify: Notify) -> Outcome:
        """Raises SandboxError. Cancelling the task ends the command and all that it started."""
        if settings.backend is Backend.HOST:
            return await local.run_on_host(command, place)
        if settings.backend is Backend.WRAPPER:
            return await local.run_wrapped(command, place, settings)
        raise SandboxError(f"The sandbox backend `{settings.backend}` is not available.")

    async def close(self) -> None:
        pass
