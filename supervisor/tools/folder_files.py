"""The files of a working folder that Pepe loads once it is trusted. Like a skill, they outlast the run."""

import os
from pathlib import Path

from pepe.protocol.folders import OWN
from pepe.sandbox.command import Place
from pepe.supervisor.permissions.person import Caution


def caution(place: Place, *changed: Path) -> Caution | None:
    """If one of these paths is in a .pepe/: in any case, or through a link. Anywhere, since a folder can be moved."""
    # These lie in the home, which is usually called .pepe too.
    in_home = [os.path.realpath(root) for root in (place.workspace, place.shared, *place.skills)]
    for path in changed:
        # Where it leads, and where it is itself.
        for form in (Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name)):
            root = next((root for root in in_home if form.is_relative_to(root)), "/")
            if OWN in map(str.casefold, form.relative_to(root).parts):
                reason = f"it changes {OWN}/, whose settings, skills, prompts and plugins later runs may load"
                return Caution(reason, f"The operator can edit {form}, or ask again in a terminal.")
    return None
