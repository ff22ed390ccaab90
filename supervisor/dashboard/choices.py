"""What forms and filters offer to choose from. By id, so that a rename meanwhile cannot make a choice mean another."""

from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.dashboard.visit import NotFound


def projects(config: Config, none: str | None = None) -> dict[str, str]:
    """`none` is the label of an empty choice."""
    return {**({"": none} if none else {}), **{project.id: project.name for project in config.projects}}


def agents(config: Config, none: str | None = None) -> dict[str, str]:
    return {**({"": none} if none else {}), **{agent.id: agent.handle for agent in config.answering}}


def agent_with(config: Config, agent_id: str) -> Agent:
    if found := next((agent for agent in config.answering if agent.id == agent_id), None):
        return found
    raise NotFound("There is no such agent. It may have been removed.")


def project_with(config: Config, project_id: str) -> Project:
    if (found := config.find_project(project_id)) and found.id == project_id:
        return found
    raise NotFound("There is no such project. It may have been removed.")
