"""What the pool is given: the spec that a worker starts with, and a call."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Limits:
    max_per_plugin: int
    max_total: int
    memory_mb: int
    startup_ms: int
    idle_ms: int


@dataclass(frozen=True)
class Spec:
    """`revision` changes with the code at `path`. `private` are paths that the worker must never be able to read."""

    plugin: str
    path: Path
    revision: str
    project_id: str
    project: str
    data_dir: Path
    settings: dict[str, Any]
    limits: Limits
    private: tuple[Path, ...]
    allow_unconfined: bool
    log: Callable[[bytes], None] = field(compare=False)
    run_setup: bool = True


@dataclass(frozen=True)
class Call:
    """`fields` are those of the wire's `call` message. `serve` answers what the plugin asks of its `ctx`."""

    fields: dict[str, Any]
    serve: Callable[[str], Awaitable[Any]]
