"""Installing and removing skills. All is read and checked before anything in the home is touched."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from pepe.protocol.errors import PepeError, UsageError
from pepe.sandbox.erase import erase
from pepe.sandbox.folder import Folder, FolderError
from pepe.sandbox.spot import Kind
from pepe.sandbox.tasks import in_thread
from pepe.supervisor.config.home import Home
from pepe.supervisor.installing import archive, git
from pepe.supervisor.installing.download import download, without_credentials
from pepe.supervisor.installing.keeping import copy_aside
from pepe.supervisor.installing.shelf import exchange
from pepe.supervisor.installing.sources import ARCHIVES, REMOTE
from pepe.supervisor.installing.unpacking import Limit, Unpacking
from pepe.supervisor.skills import bundle, library
from pepe.supervisor.skills.document import ENTRY, NAME_RULE, InvalidSkill, is_name, parse

_LIMIT = Limit(bundle.BYTES, "a skill")
_WEB_PAGE = re.compile(r"<!doctype html|<html[\s>]", re.IGNORECASE)
# Holds the digest of each skill as it was installed, which tells whether it has been edited since.
_RECORDS = ".installed"
_STAGING = ".install-"
_LOCK_SECONDS = 60


@dataclass(frozen=True)
class Candidate:
    name: str
    description: str
    source: str
    files: bundle.Bundle


async def fetch(home: Home, given: str, ref: str | None = None) -> Candidate:
    label = without_credentials(given)
    with tempfile.TemporaryDirectory(prefix="pepe-skill-") as scratch:
        path, name = await _obtain(given, ref, Path(scratch))
        try:
            return await in_thread(partial(_candidate, home, path, name, label, Path(scratch)))
        except (InvalidSkill, FolderError) as error:
            raise UsageError(f"{label} was not installed: {str(error).rstrip('.')}.") from error


def check_room(home: Home, project: str | None, name: str, *, force: bool) -> list[Path]:
    """What an install would replace. Raises UsageError if it may not."""
    root = home.skills(project)
    old = [path for path in (root / name, root / f"{name}.md") if os.path.lexists(path)]
    if old and not force:
        raise UsageError(f"There is already a skill {name}, at {old[0]}. To replace it, add --force.")
    if not old and len(library.stored(home, project)) >= library.MOST:
        raise UsageError(f"{root} has {library.MOST:,} skills, which is the most. Remove one first.")
    return old


def install(home: Home, project: str | None, candidate: Candidate, *, force: bool) -> list[Path]:
    """Returns the copies kept of what it replaced. This blocks."""
    root, name = home.skills(project), candidate.name
    with _locked(home, root) as staging:
        old = check_room(home, project, name, force=force)
        kept = [copy for path in old if (copy := _keep(home, path))]
        bundle.write(candidate.files, Folder(staging), name)
        if root / name not in old:
            os.rename(staging / name, root / name)
        elif not exchange(staging / name, root / name):
            _swap_in_two_steps(staging / name, root / name)
        erase(root / f"{name}.md")
        Folder(root).write(f"{_RECORDS}/{name}", bundle.digest(candidate.files).encode())
    return kept


def remove(home: Home, skill: library.Skill) -> Path | None:
    """Returns the copy kept, if one was. This blocks."""
    root = home.skills(skill.project)
    if skill.path == root:
        raise UsageError(f"{skill.problem}.")
    with _locked(home, root) as staging:
        kept = _keep(home, skill.path)
        os.rename(skill.path, staging / "old")
        (root / _RECORDS / skill.path.name).unlink(missing_ok=True)
    return kept


async def _obtain(given: str, ref: str | None, scratch: Path) -> tuple[Path, str]:
    """A local file or folder, and the name that its place suggests."""
    shown = without_credentials(given).rstrip("/")
    if given.lower().startswith("http://"):
        raise UsageError(f"{shown} could be altered on its way here. Use https.")
    is_file = given.lower().startswith("https://") and shown.lower().endswith((".md", *ARCHIVES))
    if re.match(REMOTE, given) and not is_file:
        url, _, inside = given.removeprefix("git+").partition("#subdirectory=")
        await git.export(url, ref, inside.strip("/"), scratch / "repository", scratch / "tree", _LIMIT)
        return scratch / "tree", re.split("[/:]", inside.strip("/") or shown.removesuffix(".git"))[-1]
    if ref is not None:
        raise UsageError(f"--ref is for the URL of a git repository, and {shown} is not one.")
    if is_file:
        *_, folder, file = unquote(shown).split("/")
        path = scratch / ("download.md" if file.lower().endswith(".md") else "download.tgz")
        await download(given, path, limit=_LIMIT)
        return path, folder if file == ENTRY else _stem(file)
    return _local(given)


def _local(given: str) -> tuple[Path, str]:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not given or not os.path.exists(path):
        raise UsageError(f"There is no file or folder {given}.")
    if path.name == ENTRY and path.is_file():
        # One that was saved among unrelated files must not bring them along.
        with suppress(InvalidSkill, FolderError):
            if parse(Folder(path.parent).read(ENTRY, bundle.BYTES)).name not in ("", path.parent.name):
                return path, ""
        path = path.parent
    return path, _stem(path.name)


def _stem(file: str) -> str:
    return re.sub(r"(-v?\d+(\.\d+)+)?\.(md|tar\.gz|tgz)$", "", file, flags=re.IGNORECASE)


def _candidate(home: Home, path: Path, name: str, label: str, scratch: Path) -> Candidate:
    if path.name.lower().endswith(ARCHIVES) and path.is_file():
        archive.unpack(path, Unpacking(scratch / "tree", label, _LIMIT))
        path, tops = scratch / "tree", list((scratch / "tree").glob("[!.]*"))
        if len(tops) == 1 and tops[0].name != ENTRY:
            path, name = tops[0], _stem(tops[0].name)
    real = path.resolve()
    if home.root.is_relative_to(real):
        raise InvalidSkill("it holds Pepe's home; put the skill in a folder of its own")
    if real.is_dir() and Folder(real).kind(ENTRY):
        files = bundle.read(Folder(real), "")
    elif real.is_file() and path.suffix.lower() == ".md":
        files = {ENTRY: bundle.read(Folder(real.parent), real.name)[""]}
    else:
        inside = sorted([*real.glob(f"*/{ENTRY}"), *real.glob(f"*/*/{ENTRY}")])
        choose = f"; choose one of the skills in it, such as {inside[0].parent.relative_to(real)}" if inside else ""
        raise InvalidSkill(f"give a .md file, or a folder, .tar.gz or git repository that holds {ENTRY}{choose}")
    if ENTRY not in files:
        raise InvalidSkill(f"its {ENTRY} is not a file")
    document = parse(files[ENTRY].data)
    if _WEB_PAGE.match(document.body):
        raise InvalidSkill("it is a web page; give the raw file, or its git repository with #subdirectory=PATH")
    if not is_name(name := document.name or name):
        raise InvalidSkill(f"{name[:80]!r} cannot name a skill: {NAME_RULE}")
    return Candidate(name, document.description, label, files)


@contextmanager
def _locked(home: Home, root: Path) -> Iterator[Path]:
    """Yields a staging folder on the same file system, which no listing shows."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(home.make(home.locks) / "skills.lock", timeout=_LOCK_SECONDS):
            try:
                yield Path(tempfile.mkdtemp(prefix=_STAGING, dir=home.make(root)))
            finally:
                for folder in root.glob(f"{_STAGING}*"):
                    erase(folder)
    except Timeout:
        raise PepeError(f"Another command has been changing skills for {_LOCK_SECONDS} s. Try again.") from None


def _swap_in_two_steps(new: Path, target: Path) -> None:
    os.rename(target, aside := new.with_name(".old"))
    try:
        os.rename(new, target)
    except BaseException:
        os.rename(aside, target)
        raise


def _keep(home: Home, path: Path) -> Path | None:
    """Copy a skill aside unless it is as it was installed."""
    if not (path.is_dir() or path.is_file()) or path.is_symlink() or _is_as_installed(path):
        return None
    return copy_aside(home, path, f"skill-{path.stem[:64]}")


def _is_as_installed(path: Path) -> bool:
    folder = Folder(path.parent)
    try:
        if any(bundle.is_hidden(name) or kind is Kind.LINK for name, kind in bundle.walk(folder, path.name)):
            return False
        return folder.read(f"{_RECORDS}/{path.name}", 100).decode() == bundle.digest(bundle.read(folder, path.name))
    except (FolderError, InvalidSkill, UnicodeDecodeError):
        return False
