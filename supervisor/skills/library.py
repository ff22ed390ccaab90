"""Which skills there are: a project's own, over the operator's, over a trusted folder's. All of this blocks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from pepe.protocol.errors import UsageError, suggest
from pepe.sandbox.folder import Entry, Folder, FolderError, Missing
from pepe.sandbox.spot import Kind
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Project
from pepe.supervisor.skills.document import ENTRY, ENTRY_BYTES, NAME_RULE, InvalidSkill, is_name, parse

MOST = 1000


@dataclass(frozen=True)
class Skill:
    """`path` is its folder, or its one file. `project` is None for the operator's. With a `problem` it is skipped."""

    name: str
    path: Path
    project: str | None
    description: str = ""
    hidden: bool = False
    problem: str | None = None
    of_folder: bool = False

    @property
    def is_folder(self) -> bool:
        return self.path.name == self.name

    @property
    def entry(self) -> str:
        """Its instructions, from the skills folder."""
        return f"{self.name}/{ENTRY}" if self.is_folder else self.path.name

    @property
    def for_model(self) -> bool:
        return not (self.problem or self.hidden)

    def read(self) -> bytes:
        return Folder(self.path.parent, "skills/").read(self.entry, ENTRY_BYTES)


def visible(home: Home, project: Project) -> list[Skill]:
    """By name. A broken skill of the project's also hides its namesake, which the project chose not to follow."""
    found: list[Skill] = []
    for skills in (stored(home, project.name), stored(home, None), of_folder(home)):
        taken = {skill.name for skill in found}
        found += [skill for skill in skills if skill.name not in taken]
    return sorted(found, key=lambda skill: skill.name)


def of_folder(home: Home) -> list[Skill]:
    """Those of the trusted folder, broken ones too."""
    return [replace(skill, of_folder=True) for skill in _stored_in(home.folder / "skills", None)] if home.folder else []


def stored(home: Home, project: str | None) -> list[Skill]:
    """Those in one folder, broken ones too."""
    return _stored_in(home.skills(project), project)


def _stored_in(root: Path, project: str | None) -> list[Skill]:
    try:
        entries = Folder(root, f"{root}/").entries(limit=MOST * 10)
    except Missing:
        return []
    except FolderError as error:
        return [Skill("*", root, project, problem=str(error).rstrip("."))]
    return list(_skills(root, project, entries))


def find(skills: list[Skill], name: str, remedy: str) -> Skill:
    """Raises UsageError."""
    if found := next((skill for skill in skills if skill.name == name), None):
        return found
    raise UsageError(f"There is no skill {name[:80]!r}.{suggest(name, (skill.name for skill in skills))} {remedy}")


def _skills(root: Path, project: str | None, entries: list[Entry]) -> Iterator[Skill]:
    seen: set[str] = set()
    for entry in entries:
        name = entry.name if entry.kind is Kind.FOLDER else entry.name.removesuffix(".md")
        other_file = entry.kind is Kind.FILE and not entry.name.lower().endswith(".md")
        if name.startswith(".") or entry.name == "README.md" or other_file:
            continue
        skill = Skill(name, root / entry.name, project)
        if problem := _unfit(name, entry, seen):
            yield Skill(name, skill.path, project, problem=problem)
        else:
            yield _read(skill, _version(f"{root}/{skill.entry}"))
        seen.add(name)


def _unfit(name: str, entry: Entry, seen: set[str]) -> str | None:
    if entry.kind not in (Kind.FILE, Kind.FOLDER):
        return f"it is a {entry.kind}; put a copy there with `pepe skill install`"
    if not is_name(name):
        return f"rename it to NAME/ or NAME.md, where {NAME_RULE}"
    if name in seen:
        return f"the folder {name}/ has the same name"
    return f"its folder has over {MOST:,} skills" if len(seen) >= MOST else None


def _version(path: str) -> tuple[int, ...]:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


@lru_cache(maxsize=16 * MOST)
def _read(skill: Skill, version: tuple[int, ...]) -> Skill:
    try:
        document = parse(skill.read())
    except Missing:
        return Skill(skill.name, skill.path, skill.project, problem=f"it has no {ENTRY}")
    except (FolderError, InvalidSkill) as error:
        return Skill(skill.name, skill.path, skill.project, problem=str(error).rstrip("."))
    return Skill(skill.name, skill.path, skill.project, document.description, document.hidden)
