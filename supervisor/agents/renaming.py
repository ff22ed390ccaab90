"""Renaming an agent or a project: its key, its folder, and all that names it. Its id stays."""

from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.supervisor.agents import channels, references
from pepe.supervisor.agents.references import NAMING_AGENTS, NAMING_CONNECTIONS, drop_dangling, mentions, rekey
from pepe.supervisor.config.agents import locate
from pepe.supervisor.config.file import ConfigFile, Draft, Guard, unguarded
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.moves import move, vacate
from pepe.supervisor.config.names import check_free
from pepe.supervisor.config.view import Scope, handle_of, split_handle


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


def _move(draft: Draft, home: Home, old: Path, new: Path) -> list[str]:
    warnings = vacate(draft, home, new)
    move(draft, home, old, new)
    references.follow_files(draft.raw, home, old, new)
    return warnings
