"""What the pool is given: the spec that a worker starts with, and a call."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Serve = Callable[[str, dict[str, Any]], Awaitable[Any]]
"""Answers what a plugin asks of its `ctx`, given the request's name and arguments. Raises PepeError."""


@dataclass(frozen=True)
class Limits:
    max_per_plugin: int
    max_total: int
    memory_mb: int
    disk_mb: int
    startup_ms: int
    idle_ms: int
    keep_warm: bool


@dataclass(frozen=True)
class Access:
    """What a worker can reach besides Python, its code and its data. `secrets` is what `ctx.secret` returns."""

    packages: Path | None = None
    read: tuple[Path, ...] = ()
    workspace: Path | None = None
    writes_workspace: bool = False
    sockets: bool = False
    processes: bool = False
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def can_act(self) -> bool:
        return self.writes_workspace or self.sockets or self.processes


@dataclass(frozen=True)
class Spec:
    """`revision` changes with the code and its terms, and `granted` with what the operator allows it.

    `private` are paths that the worker must never be able to read. `serve` answers requests made during `setup`.
    `code_is_same` is asked before each load: a call that has queued must not bring new code under old grants.
    """

    plugin: str
    path: Path
    revision: str
    granted: str
    project_id: str
    project: str
    data_dir: Path
    settings: dict[str, Any]
    limits: Limits
    access: Access
    home: Path
    private: tuple[Path, ...]
    allow_unconfined: bool
    log: Callable[[bytes], None] = field(compare=False)
    serve: Serve = field(compare=False)
    run_setup: bool = True
    code_is_same: Callable[[], bool] = field(default=lambda: True, compare=False)

    @property
    def group(self) -> tuple[object, ...]:
        """Workers are shared only among calls for which this is the same."""
        return self.plugin, self.project_id, self.data_dir, self.access.workspace, self.run_setup


@dataclass(frozen=True)
class Call:
    """`fields` are those of the wire's `call` message. `check` returns the answer, or raises WrongShape."""

    fields: dict[str, Any]
    serve: Serve
    check: Callable[[Any], Any]
