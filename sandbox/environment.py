"""The environment of a command. It starts empty, so a secret can only get in by being named."""

import os
import shutil
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from pepe.sandbox.command import Place

_INHERITED = (
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "USER",
    "LOGNAME",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
)
# Nobody is at a terminal to answer a prompt or to close an editor.
_UNATTENDED = {"TERM": "dumb", "GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true"}
_GIT_SECONDS = 2


def command_environment(place: Place, *, expose: Sequence[str], secrets: Collection[str]) -> dict[str, str]:
    """`secrets` and `expose` name variables. PATH is left to the backend. This runs git, so it blocks."""
    names = [*(name for name in _INHERITED if name not in secrets), *expose]
    defaults = {**_UNATTENDED, **_git_identity(place.cwd)}
    return {
        **{name: value for name, value in defaults.items() if name not in secrets},
        **{name: os.environ[name] for name in names if name in os.environ},
        "HOME": str(place.home),
        "PEPE_WORKSPACE": str(place.workspace),
        "PEPE_SHARED": str(place.shared),
        **dict(zip(("PEPE_PROJECT_SKILLS", "PEPE_SKILLS"), map(str, place.skills), strict=False)),
    }


def _git_identity(folder: Path) -> dict[str, str]:
    """Who the user is in this folder. A command has its own HOME, so git would not find that out by itself."""
    found = _git_user(folder) or _git_user(Path("/"))
    return {f"GIT_{role}_{field}": value for field, value in found.items() for role in ("AUTHOR", "COMMITTER")}


def _git_user(folder: Path) -> dict[str, str]:
    git = shutil.which("git")
    # A relative entry in PATH could lead to a program that a command wrote.
    if not git or not os.path.isabs(git):
        return {}
    try:
        listing = subprocess.run(
            [git, "-C", folder, "config", "--null", "--get-regexp", r"^user\.(name|email)$"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    entries = (entry.partition("\n") for entry in listing.decode(errors="replace").split("\0"))
    return {key.removeprefix("user.").upper(): value[:256] for key, _, value in entries if value}
