"""Which folders an agent can reach, and how a path from the model names a place in them."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pepe.sandbox.command import Place
from pepe.sandbox.folder import Entry, Folder, FolderError, Missing, check_path, quoted


class Reach:
    def __init__(self, place: Place) -> None:
        self.place = place
        self._working = Folder(place.cwd)
        self._prefixed = {
            "workspace": Folder(place.workspace, "workspace/"),
            "shared": Folder(place.shared, "shared/"),
        }
        self.skills = tuple(Folder(root, "skills/") for root in place.skills)
        if self.skills:
            self._prefixed["skills"] = self.skills[0]

    def resolve(self, path: str) -> tuple[Folder, str]:
        """The folder that a path lies in, and the path within it. Whoever writes must check for one of `skills`."""
        folder, relative = self._resolve(path)
        if folder not in self.skills:
            return folder, relative
        relative = os.path.normpath(relative) if os.path.normpath(relative) != "." else ""
        if folder == self.skills[0] and path.partition("/")[0] == "skills":
            name = relative.partition("/")[0].removesuffix(".md")
            folder = next((holder for holder in self.skills if name and holds_skill(holder, name)), folder)
        return folder, relative

    def entries(self, path: str, limit: int) -> list[Entry]:
        """As `Folder.entries`. Those of skills/ are the project's, and the operator's that they do not hide."""
        with self.at(path) as (folder, relative):
            if relative or folder not in self.skills[:1]:
                return folder.entries(relative, limit)
        merged: list[Entry] = []
        for holder in self.skills:
            taken = {entry.name.removesuffix(".md") for entry in merged}
            with suppress(Missing):
                merged += [entry for entry in holder.entries("", limit) if entry.name.removesuffix(".md") not in taken]
        return [entry for entry in merged if not entry.name.startswith(".")]

    def _resolve(self, path: str) -> tuple[Folder, str]:
        check_path(path)
        first, _, rest = path.partition("/")
        folder, relative = self._working, path
        if first in self._prefixed:
            folder, relative = self._prefixed[first], rest.lstrip("/")
        # A shell would expand `~`. Taking it as a name would leave a folder called that behind.
        if first != "~":
            if os.path.normpath(relative).partition("/")[0] not in ("", ".."):
                return folder, relative
            for candidate in (self._working, *self._prefixed.values(), *self.skills[1:]):
                if (inside := candidate.relative(os.path.join(folder.root, relative))) is not None:
                    return candidate, inside
        raise FolderError(
            f"{quoted(path)} is out of reach. Use a path in the working folder ({self.place.cwd}), "
            "or one that starts with workspace/, shared/ or skills/."
        )

    @contextmanager
    def at(self, path: str) -> Iterator[tuple[Folder, str]]:
        """`resolve`, for a block in which a `Missing` also tells of the path's namesake."""
        try:
            yield self.resolve(path)
        except Missing as error:
            raise Missing(f"{error}{self.namesake(path)}") from error

    def namesake(self, path: str) -> str:
        """A sentence, with a space before it, if a prefix hides the working folder's own of that name. Else ""."""
        first = path.partition("/")[0]
        with suppress(FolderError):
            if first in self._prefixed and self._working.kind(path):
                return (
                    f" The prefix {first}/ means {self._prefixed[first].root}; "
                    f"the working folder has its own, as {quoted('./' + path)}."
                )
        return ""


def holds_skill(folder: Folder, name: str) -> bool:
    return bool(folder.kind(name) or folder.kind(f"{name}.md"))


def why_not_offered(folder: Path, *, pepe_home: Path, config: Path) -> str | None:
    """Why commands must not write to a folder, as a clause such as "it holds your home folder". None if they may."""
    # What it is, its paths, and whether the folders inside it are barred too.
    guarded = (
        ("your home folder", _user_homes(), False),
        ("Pepe's home", [pepe_home], True),
        ("Pepe's skills folder", [pepe_home / "skills"], True),
        ("Pepe's config file", [config], False),
        ("Pepe's own code", _packages(), True),
        ("the Python that runs Pepe", [Path(sys.executable), Path(sys.base_prefix)], False),
        ("the Python that runs Pepe", _python_folders(), True),
        # A module planted there would be imported by the supervisor.
        ("a folder that Pepe imports code from (see PYTHONPATH)", _import_folders(), False),
    )
    here, *above = _lineage(folder)
    for what, paths, inside_too in guarded:
        for path in paths:
            there = _lineage(path)[0]
            if there == here:
                return f"it is {what}"
            # Whoever holds a link on the way to the path can point it elsewhere.
            if any(here in _lineage(step) for step in (path, *path.absolute().parents)):
                return f"it holds {what}"
            if inside_too and there in above:
                return f"it is inside {what}"
    return None


def _lineage(path: Path) -> list[object]:
    """The identities of a path and of the folders above it, links resolved."""
    real = Path(os.path.realpath(path))
    return [_identity(step) for step in (real, *real.parents)]


def _identity(path: Path) -> object:
    # By inode where there is one: a bind mount, or a file system that ignores case, gives one folder many names.
    try:
        status = path.stat()
    except OSError:
        return path
    return status.st_dev, status.st_ino


def _user_homes() -> list[Path]:
    import pwd

    homes = [os.path.expanduser("~")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return [Path(home) for home in homes if os.path.isabs(home)]


def _packages() -> list[Path]:
    """Only the packages: in a checkout they lie beside folders, such as `examples`, that are fine to work in."""
    return [marker.parent for marker in Path(__file__).resolve().parents[1].glob("*/__init__.py")]


def _python_folders() -> list[Path]:
    """Of the base prefix only some parts, since it can be all of /usr."""
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
    folders += [os.path.join(sys.base_prefix, name) for name in ("bin", "lib", sys.platlibdir)]
    folders += site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    if sys.prefix != sys.base_prefix:
        folders.append(sys.prefix)
    return [Path(folder) for folder in dict.fromkeys(folders)]


def _import_folders() -> list[Path]:
    # An editable install adds a marker to the path, which reads like a folder in the current one.
    return [Path(entry) for entry in sys.path if not entry.endswith(".__path_hook__")]
