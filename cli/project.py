"""`pepe project`"""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from pepe.cli import terminal, usage_resets
from pepe.cli.agent_fields import number, prose, report, shown
from pepe.cli.arguments import NewName, ProjectName
from pepe.cli.options import AsJson, config_file, names
from pepe.cli.running import supervised
from pepe.protocol.errors import UsageError
from pepe.supervisor.agents import add_project, describe_project, remove_project, rename_project, set_project
from pepe.supervisor.config.view import NO_DEFAULT

app = typer.Typer(no_args_is_help=True, help="Keep tenants apart, each with its own agents, files, models and limits.")


def _option(metavar: str, help_: str) -> Any:
    return typer.Option(metavar=metavar, help=help_)


Description = Annotated[str | None, _option("TEXT", "What it is for.")]


@app.command()
def add(name: ProjectName, description: Description = None) -> None:
    """Add a project."""
    report(add_project(config_file(), name, prose(description or "")), f"Added the project {name}.")


@app.command("set")
def set_(
    name: ProjectName,
    description: Description = None,
    default_model: Annotated[str | None, _option("MODEL", "For its agents that name no model.")] = None,
    default_agent: Annotated[str | None, _option("AGENT", "The agent that answers when none is named.")] = None,
    hooks: Annotated[str | None, _option("A,B", "Hooks for its agents that name none.")] = None,
    observers: Annotated[str | None, _option("A,B", "Observers for its agents that name none.")] = None,
    global_models: Annotated[
        bool | None,
        typer.Option("--global-models/--no-global-models", help="Whether it may use the default project's models."),
    ] = None,
    budget: Annotated[str | None, _option("AMOUNT", "The most that it may spend in a month.")] = None,
    budget_alert_at: Annotated[str | None, _option("SHARE", "Where low_compute starts, such as 0.8.")] = None,
    message_limit: Annotated[str | None, _option("N", "The most customer messages in a month.")] = None,
    markup: Annotated[str | None, _option("FACTOR", "What its costs are multiplied by, such as 1.3.")] = None,
) -> None:
    """Change only the settings given. The value `none` clears one."""
    given: dict[str, tuple[str | None, Callable[[str], Any]]] = {
        "description": (description, prose),
        "default_model": (default_model, str.strip),
        "default_agent": (default_agent, str.strip),
        "default_hooks": (hooks, names),
        "default_observers": (observers, names),
        "budget": (budget, _number("--budget", "25 or 12.50")),
        "budget_alert_at": (budget_alert_at, _number("--budget-alert-at", "0.8")),
        "message_limit": (message_limit, _number("--message-limit", "1000")),
        "markup": (markup, _number("--markup", "1.3")),
    }
    # An empty amount is more likely a script's unset variable than a wish to lift the cap, so only `none` does that.
    fields = {
        key: None if text.strip().lower() == "none" else read(text)
        for key, (text, read) in given.items()
        if text is not None
    }
    fields = {key: None if value in ("", []) else value for key, value in fields.items()}
    if "default_agent" in fields:
        fields["default_agent"] = fields["default_agent"] or NO_DEFAULT
    if global_models is not None:
        fields["global_models"] = global_models
    if not fields:
        raise UsageError("Nothing to set. See `pepe project set --help`.")
    report(supervised(lambda services: set_project(services, name, fields)), f"Updated the project {name}.")


def _number(flag: str, example: str) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            return number(text)
        except ValueError:
            raise UsageError(f"{flag} cannot be {text!r}. Write a number, such as {example}, or none.") from None

    return read


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the projects."""
    file = config_file()
    config = file.current()
    projects = [describe_project(config, file.home, project) for project in config.projects]
    if as_json:
        terminal.answer_json(projects)
        return
    keys = ("name", "id", "agents", "default_agent", "default_model", "budget", "description")
    header = ("project", *(key.replace("_", " ") for key in keys[1:]))
    terminal.table(header, ([shown(project[key]) for key in keys] for project in projects))


@app.command()
def show(name: ProjectName, as_json: AsJson = False) -> None:
    """Show a project's settings."""
    file = config_file()
    config = file.current()
    project = describe_project(config, file.home, config.project(name))
    if as_json:
        terminal.answer_json(project)
    else:
        terminal.table(("setting", "value"), ((key, shown(value)) for key, value in project.items()))


@app.command()
def rename(old: ProjectName, new: NewName) -> None:
    """Rename a project, and move its folder."""
    renamed = rename_project(config_file(), old, new)
    report(renamed.warnings, f"Renamed the project {renamed.old} to {renamed.new}. Its folder is {renamed.folder}.")


@app.command()
def remove(
    name: ProjectName, force: Annotated[bool, typer.Option("--force", help="Remove its agents with it.")] = False
) -> None:
    """Remove a project and its model connections. Its files are moved to kept/ in the home."""
    removed = remove_project(config_file(), name, force=force)
    report(removed.warnings, f"Removed the project {removed.name}. Its files are in {removed.kept}.")


usage_resets.register(app)
