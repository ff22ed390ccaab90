"""The parts of a supervisor that outlive a turn."""

from dataclasses import dataclass, field

from pepe.sandbox.backends import Sandbox
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.models.client import Models
from pepe.supervisor.plugins.calls import Plugins
from pepe.supervisor.plugins.catalog import Catalog
from pepe.supervisor.plugins.observers import Observers
from pepe.supervisor.store.traces import Traces


@dataclass(frozen=True)
class Services:
    """`index_attempts` holds, by plugin and agent id, the memory digest that background indexing last set out for."""

    file: ConfigFile
    secrets: Secrets
    models: Models
    sandbox: Sandbox
    plugins: Plugins
    catalog: Catalog
    observers: Observers
    traces: Traces
    index_attempts: dict[tuple[str, str], str] = field(default_factory=dict)
    harnesses_set_up: set[tuple[str, str]] = field(default_factory=set)
