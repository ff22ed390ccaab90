"""What is really in force for a plugin in a project. Grants hold only for the code that was installed."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pepe.protocol.failures import PluginFailure, Reason
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.plugin_schema import Grants, McpEntry, PluginEntry
from pepe.supervisor.plugins import source

NO_GRANTS = Grants.model_construct()


@dataclass(frozen=True)
class Terms:
    """`bindings` has a reference for each secret that is granted and bound.

    `withheld` says why the grants in the config do not hold, if they do not.
    """

    plugin: str
    grants: Grants
    settings: dict[str, Any]
    bindings: Mapping[str, str]
    packages: Path | None
    allow_unconfined: bool
    withheld: str | None = None

    def placeholder(self, secret: str) -> str:
        """What the plugin holds in a secret's place. It is no secret itself, and means nothing to another plugin."""
        return f"pepe-secret-{hashlib.sha256(f'{self.plugin}/{secret}'.encode()).hexdigest()[:24]}"


def terms_of(home: Home, found: source.Source, entry: PluginEntry) -> Terms:
    """`entry` is the config's for one project. This hashes the code, so it blocks."""
    grants, record, withheld = entry.grants or NO_GRANTS, entry.installed, None
    # Nobody was asked whether a bundled plugin may run unconfined, so that holds only for our own code.
    bundled = entry.allow_unconfined and record is not None and record.source.startswith("bundled:")
    if grants.model_fields_set or bundled:
        try:
            if record is None:
                withheld = "it was not put there by `pepe plugin install`"
            elif source.digest(found.path) != record.sha256:
                withheld = "its code has changed since it was installed"
        except OSError as error:
            raise PluginFailure(Reason.MISSING, f"it cannot be read: {error}", at_fault=False) from error
    if withheld:
        grants, withheld = NO_GRANTS, f"{withheld}; `pepe plugin install {found.path}` accepts it as it is"
    bindings = {name: reference for name, reference in entry.secrets.items() if name in grants.secrets}
    packages = home.plugin_environments(found.name) / record.environment if record and record.environment else None
    return Terms(
        found.name,
        grants,
        entry.settings,
        bindings,
        packages,
        entry.allow_unconfined and not (bundled and withheld),
        withheld,
    )


def granted(entry: PluginEntry) -> str:
    """Changes whenever what the operator allows the plugin does."""
    return fingerprint([entry.grants and entry.grants.model_dump(), entry.secrets, entry.allow_unconfined])


def granted_to_server(entry: McpEntry) -> str:
    """Changes whenever what an MCP server is, or is allowed, does."""
    return fingerprint(entry.model_dump(exclude={"trusted_output"}))


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
