"""Every place where the config names an agent or a connection. A rename or a removal goes through all of them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.agents import MODEL_KEYS, PEER_KEYS
from pepe.supervisor.config.file import Draft
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.parse import Raw
from pepe.supervisor.config.view import Agent, Config, Project, Scope, split_handle

NAMING_AGENTS = (*PEER_KEYS, "default_agent")
NAMING_CONNECTIONS = (*MODEL_KEYS, "fallbacks", "default_model")
_DEFAULTS = ("default_agent", "default_model")
_OF_AGENTS = (*PEER_KEYS, *MODEL_KEYS, "fallbacks")


@dataclass(frozen=True)
class Mention:
    """One key of one entry, holding a name or a list of names. Bare ones are meant within `project`."""

    entry: Raw
    key: str
    project: Project
    holder: str

    @property
    def names(self) -> list[str]:
        value = self.entry[self.key]
        return value if isinstance(value, list) else [value]

    def replace(self, old: str, new: str) -> None:
        names = [new if name == old else name for name in self.names]
        self.entry[self.key] = names if isinstance(self.entry[self.key], list) else names[0]

    def drop(self, name: str) -> None:
        """An emptied `can_manage` stays a list, since unset would mean more."""
        self.entry[self.key] = [other for other in self.names if other != name]

    def agent(self, config: Config, name: str) -> Agent | None:
        """Also one of another project, though such a mention has no effect."""
        found = config.find_agent(name, self.project) or config.find_agent(name)
        by_bare_name = found and "/" not in name and name.lower() != found.id.lower()
        return None if found and by_bare_name and found.project is not self.project else found


def mentions(draft: Draft, keys: tuple[str, ...]) -> Iterator[Mention]:
    """Call this before any entry has changed its key."""
    config, raw = draft.before, draft.raw
    holders: list[tuple[Raw | None, tuple[str, ...], Project, str]] = [(raw, _DEFAULTS, config.project(), str(Scope()))]
    for project in config.projects:
        holders.append(((raw.get("projects") or {}).get(project.name), _DEFAULTS, project, str(Scope(project))))
    for agent in config.agents:
        holders.append((raw["agents"][agent.key], _OF_AGENTS, agent.project, str(Scope.of(agent))))
    for item in (item for item in config.connections if item.key):
        owner = config.project(split_handle(item.name)[0])
        holders.append((raw["models"][item.key], ("fallbacks",), owner, f"connection {item.name}"))
    for entry, held, project, holder in holders:
        yield from (Mention(entry, key, project, holder) for key in held if key in keys and entry and entry.get(key))


def drop_dangling(mention: Mention, name: str) -> str:
    """For a name that means nothing now, and would after the rename. Returns a warning."""
    what = f"The {mention.key} of {mention.holder} names {name!r}, which does not exist"
    if not isinstance(mention.entry[mention.key], list):
        raise UsageError(f"{what}, and the rename would give that a meaning. Correct it first.")
    mention.drop(name)
    return f"{what}. It was taken out, so that the rename does not give it a meaning."


def rekey(section: Raw, keys: dict[str, str]) -> None:
    """In place and in order: where no default is named, the first entry is the default."""
    taken = set(keys.values())  # by an entry that is null
    entries = [(keys.get(key, key), entry) for key, entry in section.items() if key not in taken]
    section.clear()
    section.update(entries)


def retire(draft: Draft, item: Agent | Project) -> None:
    """Its name is about to be free. An id derived from that name must not come up again."""
    if draft.before.derived_id(item.name, item.project if isinstance(item, Agent) else None) == item.id:
        draft.raw["retired_ids"] = [*(draft.raw.get("retired_ids") or ()), item.id]


def follow_files(raw: Raw, home: Home, old: Path, new: Path) -> None:
    """Point each `file:` reference into the folder `old` at the same file in `new`."""
    for holder, key in _resolved_fields(raw):
        if isinstance(value := holder.get(key), str) and value.startswith("file:"):
            path = Path(os.path.normpath(home.root / os.path.expanduser(value[5:].strip())))
            if path.is_relative_to(old):
                holder[key] = f"file:{(new / path.relative_to(old)).relative_to(home.root)}"


def _resolved_fields(raw: Raw) -> Iterator[tuple[Raw, str]]:
    """Where a reference counts. Elsewhere, as in a persona or a server's arguments, `file:` is only text."""
    plugins = [entry for holder in (raw, *_entries(raw, "projects")) for entry in _entries(holder, "plugins")]
    for entries, values, maps in (
        (_entries(raw, "models"), ("api_key", "base_url"), ("headers",)),
        (_entries(raw, "mcp"), ("url",), ("env", "headers")),
        (_entries(raw, "channels"), (), ("config",)),
        (plugins, (), ("secrets",)),
    ):
        for entry in entries:
            yield from ((entry, key) for key in values)
            yield from ((entry[key], name) for key in maps for name in entry.get(key) or ())


def _entries(holder: Raw, section: str) -> list[Raw]:
    return [entry for entry in (holder.get(section) or {}).values() if entry]
