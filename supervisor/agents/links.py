"""Who may message whom, and who may manage whom. Neither crosses a project."""

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.agents import written
from pepe.supervisor.config.file import ConfigFile, Guard, unguarded
from pepe.supervisor.config.names import peer
from pepe.supervisor.config.view import EVERYONE, Agent, Config, Scope


def set_route(
    file: ConfigFile, from_: str, to: str, *, remove: bool = False, project: str | None = None, guard: Guard = unguarded
) -> Agent:
    """One way only. Returns the sender as it is now."""
    with file.edit(guard) as draft:
        config = draft.before
        sender = config.agent(from_, project)
        names = _changed(config, sender, sender.entry.can_message, to, remove)
        if not remove and config.agent(to, sender.project.id).id == sender.id:
            raise UsageError(f"{sender.handle} cannot message itself. Name another agent.")
        draft.entry(Scope.of(sender))["can_message"] = names
    return written(file, sender)


def set_managed(
    file: ConfigFile,
    admin: str,
    target: str,
    *,
    remove: bool = False,
    project: str | None = None,
    guard: Guard = unguarded,
) -> Agent:
    """`target` may be "*". A list means exactly those in it, the admin not implied. Returns the admin as it is now."""
    with file.edit(guard) as draft:
        agent = draft.before.agent(admin, project)
        draft.entry(Scope.of(agent))["can_manage"] = _managed(draft.before, agent, target, remove)
    return written(file, agent)


def _managed(config: Config, admin: Agent, target: str, remove: bool) -> list[str] | None:
    names = admin.entry.can_manage
    if target == EVERYONE:
        return (names and [name for name in names if name != EVERYONE]) if remove else [EVERYONE]
    changed = _changed(config, admin, names or [], target, remove)
    if names is None and remove:
        return [] if peer(config, target, admin.project).id == admin.id else None
    if names and EVERYONE in names and (not remove or config.find_agent(target, admin.project)):
        if remove:
            fix = f"Name those that it keeps: `pepe agent set {admin.handle} can_manage A,B`."
            raise UsageError(f'{admin.handle} manages every agent ("*"), so one cannot be taken out. {fix}')
        return names
    return changed


def _changed(config: Config, holder: Agent, names: list[str], reference: str, remove: bool) -> list[str]:
    if remove and not config.find_agent(reference, holder.project):
        left = [name for name in names if name.lower() != reference.lower()]
        if left != names:  # it was written by hand, and names nobody
            return left
    target = peer(config, reference, holder.project)
    others = [name for name in names if config.find_agent(name, holder.project) is not target]
    if remove:
        return others
    return names if others != names else [*names, target.name]


def lacking(agent: Agent, tool: str) -> list[str]:
    if (tools := agent.entry.tools) is None or tool in tools:
        return []
    fix = f"pepe agent set {agent.handle} tools {','.join([*tools, tool])}"
    return [f"{agent.handle} also needs the tool {tool}: {fix}"]
