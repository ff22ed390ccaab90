"""`pepe trust`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson, config_file
from pepe.protocol.errors import UsageError
from pepe.supervisor.trust import decisions

app = typer.Typer(no_args_is_help=True, help="Say which folders' own .pepe/ settings, skills and plugins may load.")

_Folder = Annotated[
    str, typer.Argument(metavar="[FOLDER]", help="A folder, if not the current one.", show_default=False)
]


@app.command()
def add(folder: _Folder = ".") -> None:
    """Trust a folder, and those inside it."""
    terminal.say(f"Trusted {decisions.decide(config_file(), _path(folder), True).folder}, and the folders inside it.")


@app.command()
def deny(folder: _Folder = ".") -> None:
    """Distrust a folder and those inside it, and do not ask."""
    terminal.say(f"Denied {decisions.decide(config_file(), _path(folder), False).folder}, and the folders inside it.")


@app.command()
def remove(folder: _Folder = ".") -> None:
    """Forget the decision on a folder."""
    file = config_file()
    forgotten = decisions.forget(file, _path(folder))
    above = decisions.decision_for(file.home, forgotten)
    now = f"It is now {_word(above)}, as {above.folder} is." if above else "Pepe asks again."
    terminal.say(f"Forgot the decision on {forgotten}. {now}")


@app.command("list")
def list_decisions(as_json: AsJson = False) -> None:
    """List the folders that you have trusted or denied."""
    found = decisions.stored(config_file().home)
    if as_json:
        terminal.answer_json([{"folder": str(item.folder), "trusted": item.trusted} for item in found])
    elif found:
        terminal.table(("decision", "folder"), ((_word(item), item.folder) for item in found))
    else:
        terminal.say("No folder is trusted or denied. Trust one with `pepe trust add FOLDER`.")


def _word(decision: decisions.Decision) -> str:
    return "trusted" if decision.trusted else "denied"


def _path(folder: str) -> Path:
    # Likely a script's unset variable, which must not come to mean the current folder.
    if not folder:
        raise UsageError("The folder's name is empty. Write . for the current one.")
    return Path(os.path.expanduser(folder))
