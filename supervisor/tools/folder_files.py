"""The files of a working folder that Pepe loads once it is trusted. Like a skill, they outlast the run."""

import os
from pathlib import Path

from pepe.supervisor.permissions.person import Caution

_OWN = ".pepe"


def caution(cwd: Path, *changed: Path) -> Caution | None:
    """If one of these paths is in a .pepe/ at any depth of the working folder: in any case, or through a link."""
    root = os.path.realpath(cwd)
    for path in changed:
        # Where it leads, and where it is itself.
        for form in (Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name)):
            if form.is_relative_to(root) and _OWN in map(str.casefold, form.relative_to(root).parts):
                reason = f"it changes {_OWN}/, whose settings, skills, prompts and plugins later runs may load"
                return Caution(reason, f"The operator can edit {form}, or ask again in a terminal.")
    return None
