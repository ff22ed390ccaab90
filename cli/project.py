"""`pepe project`"""

from collections import Counter
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson, config_file, names
from pepe.cli.running import supervised
from pepe.protocol.errors import UsageError
from pepe.supervisor.agents import set_project
from pepe.supervisor.config.agents import add_project

app = typer.Typer(no_args_is_help=True, help="Group agents into projects, each with its own workers and defaults.")


@app.command()
def add(
    name: str, description: Annotated[str | None, typer.Option(metavar="TEXT", help="What it is for.")] = None
) -> None:
    """Add a project."""
    add_project(config_file(), name, description)
    terminal.say(f"Added the project {name}.")


@app.command("set")
def set_(
    name: str,
    hooks: Annotated[
        str | None, typer.Option(metavar="A,B", help='Plugins that may rewrite text; "" for none.')
    ] = None,
    observers: Annotated[
        str | None, typer.Option(metavar="A,B", help='Plugins that are sent events; "" for none.')
    ] = None,
) -> None:
    """Set the hooks or observers of a project's agents. An agent's own list wins."""
    lists = {key: names(text) for key, text in (("hooks", hooks), ("observers", observers)) if text is not None}
    if not lists:
        raise UsageError("Nothing to set. Give --hooks or --observers.")
    for warning in supervised(lambda services: set_project(services, name, lists)):
        terminal.warn(warning)
    terminal.say(f"Updated the project {name}.")


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the projects."""
    config = config_file().current()
    agents = Counter(agent.project.id for agent in config.agents)
    projects = [
        {"name": item.name, "id": item.id, "agents": agents[item.id], "description": item.entry.description}
        for item in config.projects
    ]
    if as_json:
        terminal.answer_json(projects)
    else:
        terminal.table(("project", "id", "agents", "description"), (list(item.values()) for item in projects))
