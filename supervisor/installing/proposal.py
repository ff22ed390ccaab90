"""What an install would allow, worked out for the operator to accept or refuse."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.plugin_schema import Grants, InstallRecord
from pepe.supervisor.config.view import Config
from pepe.supervisor.installing.grants import beyond, carried, widened, written
from pepe.supervisor.installing.manifest import Manifest, read_manifest
from pepe.supervisor.plugins import source
from pepe.supervisor.slots.pins import pinned_in


@dataclass(frozen=True)
class Proposal:
    """`new` is what a yes adds to the grants, and `asked` what the version in place asks for.

    `inherits` names what would pass to this code from a namesake with another source. `keeps_rights` is true when
    this code differs from that for which the plugin was given its rights.
    """

    name: str
    record: InstallRecord
    manifest: Manifest
    asked: Grants
    held: Grants
    new: Grants
    first: bool
    other_source: str | None = None
    inherits: tuple[str, ...] = ()
    keeps_rights: bool = False

    @property
    def needs_consent(self) -> bool:
        return bool(written(self.manifest.asks) or self.manifest.dependencies or self.inherits or self.keeps_rights)

    @property
    def widens(self) -> bool:
        """Whether it takes more than a script's `--yes`."""
        return bool(self.inherits or (written(self.new) and not self.first))

    @property
    def kept(self) -> Grants:
        return carried(self.held, self.asked, self.manifest.asks)

    def grants_after(self, held: Grants | None) -> Grants:
        """From the grants as they are by now: one may have been revoked while the question was open."""
        return widened(carried(held or Grants(), self.asked, self.manifest.asks), self.new)


def propose(
    home: Home, config: Config, name: str, record: InstallRecord, manifest: Manifest, *, in_place: bool
) -> Proposal:
    """This hashes the installed code, so it blocks."""
    entry, current = config.plugin(name), source.path_of(home, name)
    before, held = entry.installed, entry.grants or Grants()
    same = in_place or (before is not None and before.source == record.source)
    asked = asked_by(current, before) if same else Grants()
    # What was asked for before and is not held has been revoked, and is not offered again.
    new = beyond(beyond(manifest.asks, asked), held)
    first = before is None and (in_place or current is None)
    if same:
        terms = [config.plugin(name, project) for project in config.projects]
        has_rights = entry.allow_unconfined or any(written(item.grants) or item.secrets for item in (entry, *terms))
        changed = before is None or before.sha256 != record.sha256
        return Proposal(name, record, manifest, asked, held, new, first, keeps_rights=has_rights and changed)
    other = before.source if before else current or entry.removed
    return Proposal(name, record, manifest, asked, held, new, first, other, _legacy(home, config, name, record))


def places(config: Config, name: str) -> dict[str, bool]:
    """Whether the config has the plugin called, under each heading."""
    lists = [(agent.entry.hooks, agent.entry.observers) for agent in config.agents]
    lists += [(project.entry.default_hooks, project.entry.default_observers) for project in config.projects]
    return {
        "pins": any(plugin == name for _, _, plugin in pinned_in(config)),
        "its place as a hook or observer": any(name in (plugins or ()) for pair in lists for plugins in pair),
        "its place as a channel's provider": any(channel.provider == name for channel in config.channels),
    }


def asked_by(path: str | None, record: InstallRecord | None) -> Grants:
    """What the code asked for when it was accepted. The manifest of code that has changed since is no evidence."""
    with suppress(UsageError, OSError):
        if path and record and source.digest(path) == record.sha256:
            return read_manifest(path).asks
    return Grants()


def _legacy(home: Home, config: Config, name: str, record: InstallRecord) -> tuple[str, ...]:
    entries = [config.plugin(name), *(config.plugin(name, project) for project in config.projects)]
    # With no earlier plugin, a pin was written ahead of the first install, and is meant for this one.
    recorded = entries[0].installed is not None or entries[0].removed not in (None, record.source)
    found = {
        "grants": any(written(entry.grants) for entry in entries),
        "secrets": any(entry.secrets for entry in entries),
        "trusted_output": any(entry.trusted_output for entry in entries),
        "settings": recorded and any(entry.settings for entry in entries),
        **(places(config, name) if recorded else {}),
        "data": holds_data(home.plugin_data(name)),
    }
    return tuple(what for what, present in found.items() if present)


def holds_data(folder: Path) -> bool:
    """A worker leaves empty folders in each project's own. What the plugin made may be too deep to walk."""
    return any(not path.is_dir() or any(path.iterdir()) for path in folder.glob("*/*"))
