"""Moving the folders of agents and projects, together with the change to the config that calls for it."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pepe.protocol.errors import PepeError
from pepe.supervisor.config.file import Draft
from pepe.supervisor.config.home import Home


def move(draft: Draft, home: Home, source: Path, target: Path) -> None:
    """Move it, if it is there, when the draft is written. Nothing inside it is opened, and no link is followed."""
    draft.steps.append(_moved(home, source, target))


def keep(draft: Draft, home: Home, label: str, parts: Mapping[str, Path]) -> Path:
    """Move each part, under its key, into a new folder in `kept/`, and return that folder."""
    folder = home.kept / f"{label}-{time.strftime('%Y%m%d')}-{os.urandom(4).hex()}"
    for name, path in parts.items():
        move(draft, home, path, folder / name)
    return folder


def vacate(draft: Draft, home: Home, path: Path) -> list[str]:
    """Clear the place of a name that is about to be taken, since what lies there is not its new holder's."""
    if not os.path.lexists(path) or (path.is_dir() and not path.is_symlink() and not any(path.iterdir())):
        return []
    kept = keep(draft, home, "leftover", {path.name: path}) / path.name
    return [f"There were files at {path} already. They are now in {kept}."]


@contextmanager
def _moved(home: Home, source: Path, target: Path) -> Iterator[None]:
    if not os.path.lexists(source):
        yield
        return
    made = [folder for folder in target.parents if not folder.exists()]
    try:
        home.make(target.parent)
        try:
            os.rename(source, target)  # it replaces an empty folder, and refuses any other
        except OSError as error:
            fix = "Nothing was changed. Mend that, or move the folder away by hand."
            raise PepeError(f"Cannot move {source} to {target}: {error.strerror}. {fix}") from error
        try:
            yield
        except BaseException:
            _move_back(target, source)
            raise
    except BaseException:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
        raise


def _move_back(target: Path, source: Path) -> None:
    try:
        os.rename(target, source)
    except OSError as error:
        fix = f"The config is unchanged; move it back to {source} by hand."
        raise PepeError(f"The change failed, and {target} could not be put back: {error.strerror}. {fix}") from error
