"""Options that several commands take, and reading their values."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.protocol import limits
from pepe.protocol.errors import UsageError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.parse import read_value

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ForAgent = Annotated[str | None, typer.Option("--agent", metavar="AGENT", help="For this agent.")]
ForProject = Annotated[str | None, typer.Option("--project", metavar="PROJECT", help="For this project.")]
Everywhere = Annotated[bool, typer.Option("--all", help="For every project.")]
Limit = Annotated[int, typer.Option("--limit", min=1, max=1_000_000, metavar="N", help="The most to show.")]
ExactModel = Annotated[str | None, typer.Option("--model", metavar="MODEL", help="Use exactly this model connection.")]
Allow = Annotated[
    list[str] | None, typer.Option("--allow", metavar="TOOL", help="Approve a tool here, even after outside content.")
]
Network = Annotated[bool, typer.Option("--network", help="Give the agent's commands the network here.")]
NoContextFiles = Annotated[bool, typer.Option("--no-context-files", help="Go without AGENTS.md and CLAUDE.md.")]
Trust = Annotated[
    bool | None,
    typer.Option(
        "--trust/--no-trust", help="Load this folder's .pepe/, or do not, this time only.", show_default=False
    ),
]
FailOnFallback = Annotated[
    bool, typer.Option("--fail-on-fallback", help="Exit with 1 if a plugin failed, though the builtin answered.")
]


def config_file() -> ConfigFile:
    return ConfigFile(Home.from_environment(), terminal.warn)


def check_scope(named: str | None, everywhere: bool) -> None:
    if everywhere and named:
        raise UsageError(f"--all covers every project, so it cannot be narrowed to {named!r}. Drop one of them.")


def names(text: str) -> list[str]:
    """A comma-separated list, without blanks or repeats."""
    return list(dict.fromkeys(filter(None, (name.strip() for name in text.split(",")))))


def current_folder() -> Path | None:
    """None if the folder has been deleted."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        terminal.say("note: The current folder no longer exists, so the agent works in its workspace.")
        return None


def json_argument(text: str) -> Any:
    """JSON as given, or with `-` from standard input."""
    data = sys.stdin.buffer.read(limits.CONFIG_BYTES + 1) if text == "-" else os.fsencode(text)
    return read_value(data, "The JSON argument")
