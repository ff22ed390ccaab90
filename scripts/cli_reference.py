"""docs/cli.md, from the command tree, in the words of `--help`."""

import re
from collections.abc import Iterator
from typing import Any

import typer
from reference_tables import table

from pepe.cli import help_pages
from pepe.cli.main import SECTIONS, build

_OPENING = """# Command reference

Every command of `pepe`, as its `--help` describes it. `make docs` writes this page from the code in `cli/`.

## Conventions

Answers go to stdout, and all else to stderr. An error starts with `error:`. The exit code is 0 when the work is done,
1 when it failed, 2 for bad usage or config, and 130 after Ctrl-C.

| Form | Meaning |
|---|---|
| `[WORD]`, `WORD...` | It can be left out; there can be several. |
| `A,B` | A list with commas between. |
| `TIME` | A number and its unit, such as `30s`, `5m` or `1h`. |
| `N` | A whole number, in the unit that the flag names, as `--timeout-ms` does. |
| `MODEL` | The name of a model connection, not the provider's name for a model. |
| `--json` | The answer as JSON. A command that streams prints one event a line. |
| `--project`, `--all` | One project, or every project. |
| `--yes` | Agrees to the question that the command would ask. |
| `--force` | Does what the command would otherwise refuse, such as replacing a file. |"""


def page() -> str:
    root = typer.main.get_command(build())
    parts = [_OPENING]
    for title, nouns in SECTIONS.items():
        rows = [(f"[`{noun}`](#pepe-{noun})", _text(help_pages.summary(root.commands[noun]))) for noun in nouns]
        parts.append(table((title, ""), rows))
    for path, command in walk(root):
        if command is not root and not command.hidden:
            parts += _section(path, command)
    return "\n\n".join(parts) + "\n"


def walk(command: Any, path: str = "pepe") -> Iterator[tuple[str, Any]]:
    yield path, command
    for name in command.list_commands(None) if hasattr(command, "commands") else ():
        yield from walk(command.commands[name], f"{path} {name}")


def _section(path: str, command: Any) -> Iterator[str]:
    yield f"{'#' * len(path.split())} {path}"
    yield f"`{' '.join([path, *command.collect_usage_pieces(None)])}`"
    yield _text(" ".join(command.help.split()))
    if rows := [help_pages.row(one) for one in command.params if not one.hidden]:
        yield table(("Argument or option", "Meaning"), [(f"`{name}`", _text(text)) for name, text in rows])


def _text(plain: str) -> str:
    """Outside its code spans, help is plain text, in which Markdown must find nothing."""
    return re.sub(r"`[^`]*`|([*<$\[])", lambda found: f"\\{found[1]}" if found[1] else found[0], plain)
