"""How an installed plugin stands: what it asks for, and what the operator has given it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.protocol.failures import PluginFailure
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.plugin_schema import Grants, PluginEntry
from pepe.supervisor.config.view import Config, Project
from pepe.supervisor.installing.grants import beyond, written
from pepe.supervisor.installing.manifest import Manifest, read_manifest
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.terms import terms_of


@dataclass(frozen=True)
class Standing:
    """`entry` is the config's for one project. `withheld` says why no grant can hold, if none can.

    `own_grants` names the projects whose grants replace the installation's.
    """

    name: str
    path: str
    sha256: str
    entry: PluginEntry
    manifest: Manifest
    manifest_error: str | None
    withheld: str | None
    own_grants: tuple[str, ...]

    @property
    def granted(self) -> Grants:
        return self.entry.grants or Grants()

    @property
    def not_granted(self) -> Grants:
        return beyond(self.manifest.asks, self.granted)

    @property
    def secrets(self) -> dict[str, bool]:
        """Whether each secret that is asked for, granted or bound has a binding."""
        names = (*self.manifest.asks.secrets, *self.granted.secrets, *self.entry.secrets)
        return {name: name in self.entry.secrets for name in names}

    def to_json(self) -> dict[str, Any]:
        entry = self.entry
        earlier = entry.previous.installed if entry.previous else None
        return {
            "name": self.name,
            "path": self.path,
            "sha256": self.sha256,
            "installed": entry.installed and entry.installed.model_dump(),
            "previous": earlier and earlier.model_dump(),
            "asks": written(self.manifest.asks),
            "wishes": written(self.manifest.wishes),
            "manifest_error": self.manifest_error,
            "granted": written(self.granted),
            "not_granted": written(self.not_granted),
            "withheld": self.withheld,
            "projects_with_own_grants": self.own_grants,
            "settings": entry.settings,
            "secrets": {name: {"bound": bound} for name, bound in self.secrets.items()},
            "trusted_output": entry.trusted_output,
            "allow_unconfined": entry.allow_unconfined,
        }


def standing(home: Home, config: Config, name: str, project: Project | None = None) -> Standing:
    """This hashes the code, so it blocks."""
    path, entry = source.require(home, name), config.plugin(name, project)
    try:
        sha256 = source.digest(path)
    except PluginFailure as failure:
        raise UsageError(f"{path} cannot be a plugin: {failure.detail}.") from failure
    manifest, error, withheld = Manifest(), None, None
    try:
        manifest = read_manifest(path)
    except UsageError as problem:
        error = str(problem)
    if entry.installed is None or entry.installed.sha256 != sha256:
        cause = "its code has changed since it was installed" if entry.installed else "it has no install record"
        withheld = f"{cause}; `pepe plugin install {path}` accepts it as it is"
    owners = tuple(owner.name for owner in with_own_grants(config, name))
    return Standing(name, path, sha256, entry, manifest, error, withheld, owners)


def grants_withheld(home: Home, config: Config, name: str, projects: Iterable[Project]) -> str | None:
    """Why grants that the plugin has in any of these projects do not hold. This hashes the code, so it blocks."""
    try:
        found = source.find(home, name)
        entries = [config.plugin(name, project) for project in projects]
        # The cause is the same wherever there are grants, so the code is hashed once.
        telling = [entry for entry in entries if entry.grants and entry.grants.model_fields_set] or entries
        return terms_of(home, found, telling[0]).withheld if telling else None
    except PluginFailure:
        return None  # code that cannot be read does not load either, and its listing says so


def with_own_grants(config: Config, name: str) -> list[Project]:
    return [p for p in config.projects if name in p.entry.plugins and p.entry.plugins[name].grants is not None]
