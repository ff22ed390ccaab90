"""A command, where it runs, and what came of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from pepe.protocol.errors import PepeError

Notify = Callable[[str], None]
"""Takes one line for the operator, such as the progress of an image pull."""

KILLED = 137
"""The status after SIGKILL, which is also that of a command whose time ran out."""


class SandboxError(PepeError):
    """The sandbox could not run the command. The message gives the remedy."""


class Backend(StrEnum):
    AUTO = "auto"
    DOCKER = "docker"
    CONFINED = "confined"
    WRAPPER = "wrapper"
    HOST = "host"


@dataclass(frozen=True)
class Settings:
    """`network` is off, on, or the name of a Docker network."""

    backend: Backend = Backend.AUTO
    image: str = "python:3.12"
    network: bool | str = False
    wrapper: str | None = None
    memory_mb: int = 2048
    cpus: float = 2.0
    pids: int = 512
    host_paths: Mapping[str, str] = field(default_factory=dict)
    """When Pepe is itself in a container: a folder as Pepe sees it, to that folder as the engine sees it."""


@dataclass(frozen=True)
class Place:
    """The folders of one agent's commands. All exist, and have the same path inside.

    `skills` are the project's and then the operator's, and can only be read. The others can be written to.
    """

    agent_id: str
    cwd: Path
    workspace: Path
    shared: Path
    home: Path
    skills: tuple[Path, ...] = ()

    @property
    def folders(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys((self.cwd, self.workspace, self.shared, self.home)))

    @property
    def readable(self) -> tuple[Path, ...]:
        return (*self.folders, *self.skills)


@dataclass(frozen=True)
class Command:
    program: str
    argv: tuple[str, ...]
    env: Mapping[str, str]
    timeout_ms: int


@dataclass(frozen=True)
class Outcome:
    """`output` holds stdout and stderr together. `hint` is a likely remedy, when the sandbox made the command fail."""

    output: str
    status: int
    timed_out: bool = False
    hint: str | None = None
