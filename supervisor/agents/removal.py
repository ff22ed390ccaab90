"""Removing an agent or a project, so that a namesake inherits nothing and no file of the user's is destroyed."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.supervisor.agents import channels
from pepe.supervisor.agents.references import NAMING_AGENTS, NAMING_CONNECTIONS, Mention, follow_files, mentions, retire
from pepe.supervisor.config.agents import set_default
from pepe.supervisor.config.file import ConfigFile, Draft, Guard, replace_file, unguarded
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.moves import keep
from pepe.supervisor.config.parse import Raw
from pepe.supervisor.config.secrets import forget_key_files, secret_fields
from pepe.supervisor.config.view import NO_DEFAULT, Scope, split_handle
from pepe.supervisor.tokens.changes import drop_tokens


@dataclass(frozen=True)
class Removed:
    """`kept` is the folder that now holds its files, and in `entries.json` the agents and the project that went."""

    name: str
    kept: Path
    warnings: list[str]


def remove_agent(file: ConfigFile, name: str, *, project: str | None = None, guard: Guard = unguarded) -> Removed:
    """If it was the default, the project has none: whoever came next might be an agent with far more power."""
    with file.edit(guard) as draft:
        config, home, warnings = draft.before, file.home, []
        agent = config.agent(name, project)
        if agent.key is None:
            raise UsageError(f"{agent.handle} only stands in until an agent is added. There is nothing to remove.")
        _forget(draft, NAMING_AGENTS, lambda mention, written: mention.agent(config, written) is agent)
        if config.find_default_agent(agent.project) is agent:
            set_default(draft, agent.project, "default_agent", NO_DEFAULT)
            verb = "default" if len(config.agents_of(agent.project)) > 1 else "add"
            flag = "" if agent.project is config.project() else Scope(agent.project).flags
            warnings.append(f"Now there is no default agent. Choose one: pepe agent {verb} NAME{flag}")
        warnings += channels.lose_agent(draft, agent)
        entries = {"agents": {agent.key: draft.raw["agents"].pop(agent.key)}}
        retire(draft, agent)
        warnings += drop_tokens(draft, home, agent)
        workspace = home.workspace(agent.project.name, agent.name)
        parts = {"workspace": workspace, "home": home.command_home(agent.id)}
        parts |= _plugin_data(home, f"{agent.project.id}.{agent.id}")
        kept = _keep(draft, home, f"agent-{agent.handle.replace('/', '.')}", parts, entries)
        follow_files(draft.raw, home, workspace, kept / "workspace")
    return Removed(agent.handle, kept, warnings)


def remove_project(file: ConfigFile, name: str, *, force: bool = False, guard: Guard = unguarded) -> Removed:
    """With its agents, connections and channels, and the key files that Pepe made for it."""
    with file.edit(guard) as draft:
        config, home = draft.before, file.home
        project = config.project(name)
        agents = config.agents_of(project)
        if project is config.project():
            raise UsageError("The default project cannot be removed. `pepe agent remove NAME` removes an agent of it.")
        if agents and not force:
            listed = ", ".join(agent.name for agent in agents[:5]) + (", …" if len(agents) > 5 else "")
            raise UsageError(f"Project {project.name} still has agents: {listed}. With --force they go too.")

        def is_inside(handle: str) -> bool:
            return config.find_project(split_handle(handle)[0]) is project

        def goes(mention: Mention, written: str) -> bool:
            found = mention.agent(config, written) if mention.key in NAMING_AGENTS else None
            return mention.project is not project and is_inside(found.handle if found else written)

        _forget(draft, (*NAMING_AGENTS, *NAMING_CONNECTIONS), goes)
        gone, connections = (_take(draft.raw.get(section) or {}, is_inside) for section in ("agents", "models"))
        if connections and not force:
            listed = ", ".join(connections)
            raise UsageError(f"Project {project.name} still has connections: {listed}. With --force they go too.")
        closed = channels.lose_project(draft, project, force=force)
        entries = {"projects": {project.name: draft.raw["projects"].pop(project.name)}, "agents": gone}
        retire(draft, project)
        revoked = drop_tokens(draft, home, project)
        homes = [agent.id for agent in agents or filter(None, [config.stand_in(project)])]
        parts = {"files": home.project(project.name), **{f"homes/{id_}": home.command_home(id_) for id_ in homes}}
        parts |= _plugin_data(home, project.id) | _plugin_data(home, f"{project.id}.*")
        kept = _keep(draft, home, f"project-{project.name}", parts, entries)
        follow_files(draft.raw, home, home.project(project.name), kept / "files")
    forget_key_files(home, (value for _, value in secret_fields(config)), draft.raw)
    warnings = [f"Its model connections went with it: {', '.join(connections)}."] if connections else []
    return Removed(project.name, kept, [*warnings, *closed, *revoked])


def _forget(draft: Draft, keys: tuple[str, ...], goes: Callable[[Mention, str], bool]) -> None:
    for mention in mentions(draft, keys):
        for name in [name for name in mention.names if goes(mention, name)]:
            if isinstance(mention.entry[mention.key], list):
                mention.drop(name)
            elif mention.key == "default_agent":
                mention.replace(name, NO_DEFAULT)
            else:
                del mention.entry[mention.key]


def _take(section: Raw, goes: Callable[[str], bool]) -> Raw:
    return {key: section.pop(key) for key in list(section) if goes(key)}


def _plugin_data(home: Home, pattern: str) -> dict[str, Path]:
    found = home.plugin_data("").glob(f"*/{pattern}")
    return {f"plugin-data/{path.parent.name}/{path.name}": path for path in found}


def _keep(draft: Draft, home: Home, label: str, parts: dict[str, Path], entries: Raw) -> Path:
    kept = keep(draft, home, label, parts)
    draft.steps.append(_noted(home, kept / "entries.json", entries))
    return kept


@contextmanager
def _noted(home: Home, path: Path, entries: Raw) -> Iterator[None]:
    """A system prompt is its author's work too."""
    try:
        home.make(path.parent)
        replace_file(path, (json.dumps(entries, indent=2, ensure_ascii=False) + "\n").encode())
        yield
    except BaseException:
        with suppress(OSError):
            path.unlink(missing_ok=True)
            path.parent.rmdir()
        raise
