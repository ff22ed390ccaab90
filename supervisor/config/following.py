"""Where a running turn's folders are, when its agent or project may have been renamed or removed since it began."""

from dataclasses import replace

from pepe.protocol.errors import ToolError
from pepe.sandbox.command import Place
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.view import Agent


class AgentGone(ToolError):
    """The folders under its name are no longer its own."""


def as_now(file: ConfigFile, agent: Agent) -> Agent:
    """Take folder names from this, never from a turn's own config: the old name may be a namesake's by now."""
    config = file.current()
    if found := config.find_same(agent):
        return found
    project = config.find_project(agent.project.id)
    # A stand-in that the project's first agent has replaced may finish, while its folder is nobody else's.
    replaced = agent.key is None and agent.id not in config.document.retired_ids
    if replaced and project and project.name == agent.project.name and not config.find_agent(agent.name, project):
        return agent
    raise AgentGone(f"The agent {agent.handle} has been removed, so its folders are out of reach.")


def place_now(file: ConfigFile, agent: Agent, began_in: Place) -> Place:
    """Raises AgentGone."""
    now, home = as_now(file, agent), file.home
    if (now.project.name, now.name) == (agent.project.name, agent.name):
        return began_in
    workspace = home.workspace(now.project.name, now.name)
    cwd = workspace if began_in.cwd == began_in.workspace else began_in.cwd
    skills = (home.skills(now.project.name), home.skills())
    return replace(began_in, cwd=cwd, workspace=workspace, shared=home.shared(now.project.name), skills=skills)
