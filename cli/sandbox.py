"""`pepe sandbox`: where commands run."""

import dataclasses
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from pepe.cli import help_pages, terminal
from pepe.cli.options import AsJson, ForAgent, ForProject, config_file
from pepe.protocol.errors import UsageError
from pepe.sandbox.command import Backend
from pepe.sandbox.report import Report, inspect
from pepe.supervisor.config.choices import checked_image, checked_wrapper, set_sandbox
from pepe.supervisor.config.schema import SandboxEntry

app = typer.Typer(help="Show or choose where bash and run_script run.", no_args_is_help=True)

Image = Annotated[str | None, typer.Option(metavar="NAME", help="The Docker image.")]
Wrapper = Annotated[str | None, typer.Option(metavar="PATH", help="Run commands as: PATH program arguments.")]
Network = Annotated[bool | None, typer.Option("--network/--no-network", help="Whether commands have a network.")]
NetworkValue = Annotated[
    str | None, typer.Argument(metavar="[NETWORK]", help="After --network: on, off, or the name of a Docker network.")
]


class _SetCommand(help_pages.Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A flag takes no `=VALUE`, so that value becomes the argument."""
        words = [
            word for given in args for word in (given.split("=", 1) if given.startswith("--network=") else [given])
        ]
        return super().parse_args(ctx, words)


@app.command()
def show(agent: ForAgent = None, project: ForProject = None, as_json: AsJson = False) -> None:
    """Show each setting, where it was set, and what is in force for `pepe run`."""
    config = config_file().current()
    scope = config.scope(agent, project)
    choices = config.sandbox_choices(scope)
    report = inspect(config.sandbox(scope), attended=True)
    if as_json:
        settings = {name: {"value": choice.value, "origin": choice.origin} for name, choice in choices.items()}
        terminal.answer_json({"scope": str(scope), "settings": settings, "in_force": dataclasses.asdict(report)})
        return
    rows = [(name, _shown(choice.value), choice.origin) for name, choice in choices.items()]
    terminal.table(("setting", "value", "set by"), rows)
    terminal.answer(f"\nIn force for {scope}: {report.summary}")
    _say_faults(report)


@app.command("set", cls=_SetCommand)
def set_(
    backend: Annotated[Backend | None, typer.Option(case_sensitive=False, help="Where commands run.")] = None,
    image: Image = None,
    wrapper: Wrapper = None,
    network: Network = None,
    network_value: NetworkValue = None,
    agent: ForAgent = None,
    project: ForProject = None,
) -> None:
    """Change the given settings, for the installation or for one project or agent."""
    fields = {
        "backend": backend or (Backend.WRAPPER if wrapper is not None else None),
        "image": None if image is None else checked_image(image),
        "wrapper": None if wrapper is None else checked_wrapper(wrapper),
        "network": _network(network, network_value),
    }
    if not (given := {name: value for name, value in fields.items() if value is not None}):
        raise UsageError("Nothing to set. Give --backend, --image, --wrapper, --network or --no-network.")
    file = config_file()
    scope = set_sandbox(file, given, agent=agent, project=project)
    terminal.answer(f"Set for {scope}: " + ", ".join(f"{name} {_shown(value)}" for name, value in given.items()))
    config = file.current()
    _say_faults(inspect(config.sandbox(config.scope(agent, project)), attended=True))


def _network(flag: bool | None, value: str | None) -> bool | str | None:
    if value is None:
        return flag
    if not flag:
        raise UsageError(f"{value!r} belongs to no option. Write `--backend NAME`, `--image NAME` or `--network NAME`.")
    try:
        return SandboxEntry.model_validate({"network": value}).network
    except ValidationError:
        raise UsageError(f"--network cannot be {value!r}. Write on, off or the name of a Docker network.") from None


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        value = ", ".join(f"{ours} -> {theirs}" for ours, theirs in value.items())
    return str(value or "-")


def _say_faults(report: Report) -> None:
    for problem in report.problems:
        terminal.say(f"problem: {problem}")
    for warning in report.warnings:
        terminal.warn(warning)
