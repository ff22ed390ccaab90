"""What the file tools do under skills/. A change is worked out whole, so that a person can be shown all of it."""

import difflib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from pepe.protocol.errors import ToolError
from pepe.protocol.wording import size_text
from pepe.sandbox.erase import erase
from pepe.sandbox.folder import Folder, Missing, quoted
from pepe.sandbox.reach import Reach, holds_skill
from pepe.sandbox.spot import Kind
from pepe.supervisor.permissions.person import Caution
from pepe.supervisor.skills import bundle, scan
from pepe.supervisor.skills.bundle import Bundle, File, join
from pepe.supervisor.skills.document import ENTRY, ENTRY_BYTES, NAME_RULE, InvalidSkill, is_name, parse, text_of

_REMEDY = "The operator can use `pepe skill install` or `pepe skill remove`, or ask again in a terminal."
_DIFFED_LINES = 2000


@dataclass(frozen=True)
class SkillChange:
    """`written` goes to `top` in `own`, over any files `copied` from the operator's. `gone` is a move's source."""

    own: Folder
    caution: Caution
    top: str = ""
    written: Bundle = field(default_factory=dict)
    copied: Bundle = field(default_factory=dict)
    gone: tuple[Folder, str] | None = None

    def apply(self) -> str:
        """Returns a sentence for the result, with a space before it, or ""."""
        self.own.root.mkdir(mode=0o700, exist_ok=True)
        if self.top and self.own.kind(self.top):
            bundle.write(self.written, self.own, self.top)
        elif self.top:
            # A half-made copy would hide the operator's skill.
            draft = f".pepe-{os.urandom(8).hex()}.tmp"
            try:
                bundle.write({**self.copied, **self.written}, self.own, draft)
                os.rename(self.own.root / draft, self.own.root / self.top)
            finally:
                erase(self.own.root / draft)
        if self.gone:
            _remove(*self.gone)
        return " This project now has its own copy of the skill; the operator's is as it was." if self.copied else ""


def for_write(reach: Reach, path: str, data: bytes) -> SkillChange:
    with _checking(reach, path):
        return _change(reach, reach.resolve(path)[1], {"": File(data)})


def for_move(reach: Reach, source: str, target: str) -> SkillChange:
    """What comes in is copied, since a hard link left outside would be a way to change it later."""
    (folder, relative), (into, new_relative), own = reach.resolve(source), reach.resolve(target), reach.skills[0]
    with _checking(reach, target if into in reach.skills else source):
        if folder in reach.skills:
            _check_leaving(own, folder, relative)
        if folder == into and Path(new_relative).is_relative_to(relative):
            raise ToolError(f"{quoted(source)} cannot be moved into itself.")
        files = _moving(folder, relative)
        if into in reach.skills:
            change = _change(reach, new_relative, files, (folder, relative) if folder == own else (folder, None))
            return replace(change, gone=(folder, relative))
    caution = Caution(f"it takes {quoted(relative)} out of this project's skills", _REMEDY, bundle.digest(files))
    return SkillChange(own, caution)


@contextmanager
def _checking(reach: Reach, path: str) -> Iterator[None]:
    try:
        yield
    except InvalidSkill as error:
        theirs = reach.namesake(path) or reach.namesake("skills")
        raise ToolError(f"{quoted(path)} was not changed, as the skill would not be valid: {error}.{theirs}") from error


def _change(reach: Reach, relative: str, files: Bundle, moved: tuple[Folder, str | None] | None = None) -> SkillChange:
    """`moved` is given for a move, with the source's path if it leaves the project's own skills."""
    own = reach.skills[0]
    top, _, inner = relative.partition("/")
    name = _name(own, top, inner, is_file="" in files)
    written = {join(inner, path): file for path, file in files.items()}
    holder = next((folder for folder in reach.skills if holds_skill(folder, name)), None)
    other = name if top != name else f"{name}.md"
    if holder and not holder.kind(top) and moved != (holder, other):
        raise InvalidSkill(f"{name} is at skills/{other}, so change that")
    before = bundle.read(holder, top) if holder and holder.kind(top) in (Kind.FILE, Kind.FOLDER) else {}
    # A file that is replaced keeps its mode.
    written |= {path: replace(written[path], executable=before[path].executable) for path in written.keys() & before}
    _check(name, ENTRY if top == name else "", before, written, renaming=moved is not None)

    copied = before if holder is not own else {}
    what = f"changes the skill {name}" if holder else f"adds the skill {name}"
    what += ", in a copy of the operator's for this project" if copied else " for this project"
    findings = scan.scan_files({join(top, path): file.data for path, file in written.items()})
    preview = "\n".join(_preview(f"skills/{join(top, path)}", before.get(path), file) for path, file in written.items())
    subject = bundle.digest(before) + bundle.digest(written)
    caution = Caution(f"it {what}", _REMEDY, subject, preview, tuple(scan.report(findings)))
    return SkillChange(own, caution, top, written, copied)


def _name(own: Folder, top: str, inner: str, *, is_file: bool) -> str:
    flat = is_file and not inner
    if not top or (flat and not top.endswith(".md")):
        raise InvalidSkill(f"a skill is skills/NAME/{ENTRY} with its files, or skills/NAME.md")
    if not is_name(name := top.removesuffix(".md") if flat else top):
        raise InvalidSkill(NAME_RULE)
    if os.path.realpath(own.root / top / inner) != str(own.root.resolve() / top / inner):
        raise InvalidSkill("the path goes through a link")
    return name


def _check(name: str, entry: str, before: Bundle, written: Bundle, *, renaming: bool) -> None:
    after = {**before, **written}
    if odd := next((path for path in written if bundle.is_hidden(path) or not path.isprintable()), None):
        raise InvalidSkill(f"{quoted(odd)} is hidden, or holds a control character")
    if entry not in after or any(path.upper() == ENTRY.upper() and path != ENTRY for path in written):
        raise InvalidSkill(f"it needs skills/{name}/{ENTRY}, spelt just so; write that first")
    folders = {str(parent) for path in after for parent in Path(path).parents}
    if clash := folders.intersection(after):
        raise InvalidSkill(f"{quoted(min(clash))} would be both a file and a folder")
    if sum(len(file.data) for file in written.values()) > ENTRY_BYTES:
        raise InvalidSkill(f"a person is shown at most {size_text(ENTRY_BYTES)} at once, and this is more")
    bundle.check_size(after)
    declared = parse(after[entry].data).name
    if entry in written and not renaming and declared not in ("", name):
        raise InvalidSkill(f"its frontmatter must say `name: {name}`, as its path does")


def _check_leaving(own: Folder, folder: Folder, relative: str) -> None:
    if folder != own:
        raise ToolError(f"{quoted('skills/' + relative)} is the operator's, for every project, and cannot be moved.")
    if not relative or relative.partition("/")[2].upper() == ENTRY.upper():
        raise InvalidSkill(f"it would have no {ENTRY}; move the folder skills/NAME as a whole")


def _moving(folder: Folder, relative: str) -> Bundle:
    if (kind := folder.kind(relative)) is None:
        raise Missing(f"{quoted(relative)} does not exist.")
    if Path(folder.root, relative).resolve() == folder.root.resolve():
        raise InvalidSkill(f"{folder.root} cannot itself be moved")
    for name, found in [(relative, kind)] if kind is not Kind.FOLDER else bundle.walk(folder, relative):
        if found not in (Kind.FILE, Kind.FOLDER) or (kind is Kind.FOLDER and bundle.is_hidden(name)):
            raise InvalidSkill(f"{quoted(name)} is hidden, a link or a special file")
    return bundle.read(folder, relative)


def _remove(folder: Folder, relative: str) -> None:
    inside = [name for name, _ in bundle.walk(folder, relative)] if folder.kind(relative) is Kind.FOLDER else []
    for name in reversed(["", *inside]):
        folder.remove(join(relative, name))


def _preview(path: str, old: File | None, new: File) -> str:
    if (text := text_of(new.data)) is None:
        return f"{path}: a binary file of {size_text(len(new.data))}"
    lines, was = text.split("\n"), (text_of(old.data) or "").split("\n") if old else []
    if old and max(len(lines), len(was)) <= _DIFFED_LINES:
        shown = list(difflib.unified_diff(was, lines, lineterm=""))[2:]
    else:
        shown = [f"+{line}" for line in text.removesuffix("\n").split("\n")]
    return scan.spelt_out("\n".join([f"{path}:", *shown]))
