"""Which names a new agent, project or connection may take, and which agent a name means within a project."""

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.values import NAME, NAME_RULE
from pepe.supervisor.config.view import Agent, Config, Project, split_handle


def check_name(kind: str, name: str) -> None:
    if not NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name {kind}: {NAME_RULE}.")


def check_free(config: Config, name: str, project: Project | None = None) -> None:
    """For a project's name, or given a project for that of an agent in it."""
    kind = "agent" if project else "project"
    check_name("an agent" if project else "a project", name)
    if any(item.id.lower() == name.lower() for items in (config.agents, config.projects) for item in items):
        raise UsageError(f"{name!r} is an id, and an id works wherever a name does. Choose another name.")
    if taken := config.find_agent(name, project) if project else config.find_project(name):
        shown = taken.handle if isinstance(taken, Agent) else taken.name
        if taken.name != name:
            raise UsageError(f"{name!r} differs only by case from the {kind} {shown}. Choose another name.")
        raise UsageError(f"The {kind} {shown} already exists.")


def check_inside(config: Config, reference: str, project: Project) -> None:
    """The message is the same whether or not the other project and its agent exist."""
    if config.find_project(split_handle(reference, project.name)[0]) is not project:
        raise UsageError(f"{reference!r} is not in project {project.name}, and nothing crosses a project.")


def peer(config: Config, reference: str, project: Project) -> Agent:
    check_inside(config, reference, project)
    return config.agent(reference, project.id)
