"""Options that several commands take, and reading their values."""

from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ForAgent = Annotated[str | None, typer.Option("--agent", metavar="AGENT", help="For this agent.")]
ForProject = Annotated[str | None, typer.Option("--project", metavar="PROJECT", help="For this project.")]


def config_file() -> ConfigFile:
    return ConfigFile(Home.from_environment(), terminal.warn)


def names(text: str) -> list[str]:
    """A comma-separated list, without blanks or repeats."""
    return list(dict.fromkeys(filter(None, (name.strip() for name in text.split(",")))))
