"""The files of a workspace that are the agent's prompt. To change them is to manage the agent."""

import os
from pathlib import Path

from pepe.supervisor.permissions.person import Caution

NAMES = ("SOUL.md", "IDENTITY.md", "BOOT.md")
HEARTBEAT = "HEARTBEAT.md"


def caution(workspace: Path, *changed: Path) -> Caution | None:
    """If a change to one of these paths could change the prompt: in any case, through a link, or by a folder above."""
    root = _forms(workspace)[0]
    forms = [form for path in changed for form in _forms(path) if not root.is_relative_to(form)]
    for name in (*NAMES, HEARTBEAT):
        for file in _forms(workspace / name):
            if any(file.is_relative_to(form) or form.is_relative_to(file) for form in forms):
                reason = f"it changes {name}, which is part of the prompt of an agent that may not manage itself"
                return Caution(reason, f"The operator can edit {workspace / name}, or ask again in a terminal.")
    return None


def _forms(path: Path) -> list[Path]:
    """Where it leads, and where it is itself."""
    forms = (os.path.realpath(path), os.path.normpath(os.path.join(os.path.realpath(path.parent), path.name)))
    return [Path(form.casefold()) for form in forms]
