"""The entry point: builds the command tree, and turns errors into a message and an exit code."""

import gc
import importlib
import os
import sys
from typing import Annotated

import typer

from pepe.cli import help_pages, terminal
from pepe.protocol.errors import PepeError

# Each module has an `app` of subcommands, or is one `command`.
SECTIONS = {
    "Start here": ("demo", "setup", "run", "chat", "doctor"),
    "Agents": ("agent", "model", "project", "session", "tools", "skill", "memory"),
    "Plugins": ("plugin", "slot", "mcp"),
    "Longer work": ("goal", "graph", "flow", "cron", "watch"),
    "The server": ("serve", "dashboard", "token", "channel"),
    "Safety": ("sandbox", "trust", "privacy"),
    "Records": ("traces", "usage", "prune", "backup", "restore"),
}
NOUNS = tuple(noun for nouns in SECTIONS.values() for noun in nouns)


class _Root(help_pages.Group):
    sections = SECTIONS


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        terminal.answer(f"pepe {version('pepe-runtime')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run LLM agents whose plugins cannot crash, hang or spy on a conversation."""


def build(nouns: tuple[str, ...] = NOUNS) -> typer.Typer:
    app = typer.Typer(
        cls=_Root,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog="`pepe COMMAND --help` explains each.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_root)
    for noun in nouns:
        module = importlib.import_module(f"pepe.cli.{noun}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=noun)
        else:
            app.command(noun)(module.command)
    help_pages.adopt(app)
    return app


def main() -> None:
    # httpx loads its own command line, with click and rich, whenever they are installed.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Left alone, pydantic reads every installed package's metadata to find plugins of its own, and runs them.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Importing makes many objects and no garbage, so the usual threshold of 700 would only cost time.
    gc.set_threshold(100_000)
    asked = tuple(noun for noun in NOUNS if sys.argv[1:2] == [noun])
    try:
        build(asked or NOUNS)(prog_name="pepe")
    except PepeError as error:
        terminal.say(f"error: {error}")
        sys.exit(error.exit_code)
    except BrokenPipeError:
        terminal.discard_output()
        sys.exit(1)
    except OSError as error:
        terminal.say(f"error: {error}")
        sys.exit(1)
    finally:
        gc.freeze()  # spares the interpreter a last collection on its way out
