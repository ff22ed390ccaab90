"""Renaming an agent, a project or a connection: its key, its folder, and all that names it. Its id stays."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.supervisor.agents import channels, references
from pepe.supervisor.agents.references import NAMING_AGENTS, NAMING_CONNECTIONS, drop_dangling, mentions, rekey
from pepe.supervisor.config.agents import locate, set_default
from pepe.supervisor.config.connections import owner_of
from pepe.supervisor.config.file import ConfigFile, Draft, Guard, unguarded
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.moves import move, vacate
from pepe.supervisor.config.names import check_free
from pepe.supervisor.config.view import Config, Connection, Project, Scope, handle_of, split_handle


@dataclass(frozen=True)
class Renamed:
    """`old` and `new` are handles. `folder` is where its files are now."""

    old: str
    new: str
    folder: Path
    warnings: list[str]


def rename_agent(
    file: ConfigFile, old: str, new: str, *, project: str | None = None, guard: Guard = unguarded
) -> Renamed:
    """It stays in its project."""
    with file.edit(guard) as draft:
        config, home, warnings = draft.before, file.home, []
        agent = config.agent(old, project)
        owner, name = locate(draft, "an agent", new, agent.project.id)
        check_free(config, name, owner)
        handle = handle_of(owner.name, name)
        for mention in mentions(draft, NAMING_AGENTS):
            named = {written: mention.agent(config, written) for written in mention.names}
            for written in (written for written, found in named.items() if found is None):
                head, bare = split_handle(written, mention.project.name)
                if bare.lower() == name.lower() and config.find_project(head) is owner:
                    warnings.append(drop_dangling(mention, written))
            for written, found in named.items():
                if found is agent and written.lower() != agent.id.lower():
                    mention.replace(written, written.rpartition("/")[0] + "/" + name if "/" in written else name)
        channels.follow_agent(draft, agent, name)
        draft.entry(Scope.of(agent))
        rekey(draft.section("agents"), {agent.key or agent.handle: handle})
        references.retire(draft, agent)
        folder = home.workspace(owner.name, name)
        warnings += _move(draft, home, home.workspace(owner.name, agent.name), folder)
    return Renamed(agent.handle, handle, folder, warnings)


def rename_project(file: ConfigFile, old: str, new: str, *, guard: Guard = unguarded) -> Renamed:
    with file.edit(guard) as draft:
        config, home, warnings = draft.before, file.home, []
        project = config.project(old)
        if project is config.project():
            raise UsageError("The default project cannot be renamed: it is what a name without a project means.")
        check_free(config, new)

        def renamed(handle: str) -> str:
            head, bare = split_handle(handle)
            return f"{new}/{bare}" if config.find_project(head) is project else handle

        for mention in mentions(draft, (*NAMING_AGENTS, *NAMING_CONNECTIONS)):
            for written in mention.names:
                if split_handle(written)[0].lower() == new.lower():
                    warnings.append(drop_dangling(mention, written))
            for written in mention.names:
                mention.replace(written, renamed(written))
        for scope in (Scope(project), *map(Scope.of, config.agents_of(project))):
            draft.entry(scope)
        for section in filter(None, map(draft.raw.get, ("agents", "models"))):
            rekey(section, {key: renamed(key) for key in section if renamed(key) != key})
        warnings += channels.follow_project(draft, project, new)
        rekey(draft.section("projects"), {project.name: new})
        references.retire(draft, project)
        warnings += _move(draft, home, home.project(project.name), home.project(new))
    return Renamed(project.name, new, home.project(new), warnings)


def rename_connection(file: ConfigFile, old: str, new: str, project: str | None = None) -> tuple[str, list[str]]:
    """Every name goes on meaning what it did, also one that the new name hides. Returns its handle, and warnings."""
    with file.edit() as draft:
        config, owner = draft.before, owner_of(draft.before, old, project)
        connection = config.connection(old, owner)
        if not connection.key:
            raise UsageError(f"The connection {connection.name} comes from the environment, which names it.")
        if owner_of(config, connection.name) is not owner:
            raise UsageError(f"The connection {connection.name} is shared by all projects. Drop --project.")
        handle = handle_of(owner.name, locate(draft, "a model connection", new, owner.id)[1])
        if any(item.name.lower() == handle.lower() and item is not connection for item in config.connections):
            raise UsageError(f"The connection {handle} already exists. Choose another name.")
        named = list(mentions(draft, NAMING_CONNECTIONS))
        rekey(draft.raw["models"], {connection.key: handle})
        after = file.outcome(draft)
        now = dict(zip((item.name for item in config.connections), after.connections, strict=True))
        warnings = [f"Schedules, graphs and sessions that chose {connection.name} by name must choose {handle} anew."]
        for mention in named:
            within = after.project(mention.project.id)
            meant = {written: config.find_connection(written, mention.project) for written in mention.names}
            for written in (written for written, found in meant.items() if found is None):
                if after.find_connection(written, within):
                    warnings.append(drop_dangling(mention, written))
            for written, found in meant.items():
                if found and after.find_connection(written, within) is not now[found.name]:
                    mention.replace(written, after.name_in(within, now[found.name]))
        # A project that inherits its default reads the name as its own, so the meaning can have moved there too.
        after = file.outcome(draft)
        for item in config.projects:
            within, was = after.project(item.id), _default_of(config, item)
            if was and ((default := _default_of(after, within)) is None or default.name != now[was.name].name):
                same = next(other for other in after.connections if other.name == now[was.name].name)
                set_default(draft, item, "default_model", after.name_in(within, same))
    return handle, warnings


def _default_of(config: Config, project: Project) -> Connection | None:
    with suppress(UsageError):
        return config.default_connection(project)
    return None


def _move(draft: Draft, home: Home, old: Path, new: Path) -> list[str]:
    warnings = vacate(draft, home, new)
    move(draft, home, old, new)
    references.follow_files(draft.raw, home, old, new)
    return warnings
