"""What is really in force for a command, found out without running or pulling anything."""

from dataclasses import dataclass

from pepe.sandbox.command import Backend, Settings


@dataclass(frozen=True)
class Report:
    """`backend` is None when no command can run. `image_present` is None unless a Docker engine was asked."""

    backend: Backend | None
    summary: str
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    image_present: bool | None = None


def inspect(settings: Settings, *, attended: bool) -> Report:
    if settings.backend in (Backend.HOST, Backend.WRAPPER):
        return Report(settings.backend, settings.backend.value)
    return Report(None, "none", (f"The sandbox backend `{settings.backend}` is not available.",))
