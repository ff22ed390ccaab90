"""The file tools. They block, and their docstrings are what the model reads."""

import io
import os
import threading
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from pepe.protocol.encoding import Encoding, sniff
from pepe.protocol.errors import ToolError
from pepe.protocol.limits import MIB
from pepe.protocol.text import printable, well_formed
from pepe.protocol.wording import size_text
from pepe.sandbox.folder import Entry, Folder, quoted
from pepe.sandbox.reach import Reach
from pepe.sandbox.spot import Kind
from pepe.supervisor.permissions.person import Caution
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.tools import folder_files, prompt_files, received
from pepe.supervisor.tools.file_diffs import Change
from pepe.supervisor.tools.file_edits import replace_once
from pepe.supervisor.tools.file_pages import page
from pepe.supervisor.tools.tool import Output, needs_yes

if TYPE_CHECKING:
    from pepe.supervisor.tools.skill_changes import SkillChange

READ_BYTES = 1024 * MIB
WRITE_BYTES = 10 * MIB
LISTED = 1000
COUNTED = 10_000

_SNIFFED_BYTES = MIB
_NOTE_ROOM = 100
# Two calls that changed one file at once would each undo the other.
_changing = threading.Lock()


class FileContext(Protocol):
    @property
    def reach(self) -> Reach: ...

    @property
    def result_limit(self) -> int:
        """The most characters that a result may have."""

    @property
    def agreed(self) -> Caution | None: ...

    @property
    def manages_itself(self) -> bool: ...

    @property
    def changes(self) -> list[Change]: ...


def read_file(ctx: FileContext, path: str, offset: int = 1, limit: int | None = None, column: int = 1) -> str | Output:
    """Read a text file. A long one comes in pages, each ending with how to get the next.

    Args:
        path: Relative to the working folder, or starting with workspace/, shared/ or skills/.
        offset: The first line to read, counted from 1.
        limit: The most lines to read.
        column: Where to start in that first line, counted from 1. Only for going on in a very long line.
    """
    if min(offset, column, limit or 0) < 0:
        raise ToolError("offset, limit and column cannot be negative. Lines and columns are counted from 1.")
    with ctx.reach.at(path) as (folder, relative), folder.open(relative, READ_BYTES) as file:
        head = file.read(_SNIFFED_BYTES)
        if len(head) == _SNIFFED_BYTES:
            # The cut may have split a character, which would count against UTF-8.
            head = head[:-4] + head[-4:].rstrip(bytes(range(0x80, 0x100)))
        encoding = _text_encoding(path, head, file.seek(0, os.SEEK_END))
        file.seek(len(encoding.mark))
        with io.TextIOWrapper(file, encoding.codec, "replace" if encoding.wide else encoding.lossless) as stream:
            # Models send 0 for a number that they mean to leave unset.
            text = page(stream, offset=offset or 1, column=column or 1, lines=limit or None, room=ctx.result_limit)
    shown = encoding.shown(text) or "[The file is empty.]"
    return Output(shown, outside=Outside("attachment")) if received.is_one(folder.root / relative) else shown


def _writing(ctx: FileContext, path: str, content: str) -> Caution | None:
    if _in_skills(ctx, path):
        return _skill_write(ctx, path, _encoded(content)).caution
    return _prompt_caution(ctx, path)


@needs_yes(_writing)
def write_file(ctx: FileContext, path: str, content: str) -> str:
    """Create a text file, or replace all of one, making any missing folders. To change a part, use edit_file.

    Args:
        path: Relative to the working folder, or starting with workspace/, shared/ or skills/.
        content: The whole text of the file.
    """
    data = _encoded(content)
    with _changing, ctx.reach.at(path) as (folder, relative):
        verb = "Replaced" if folder.kind(relative) else "Created"
        said = _write(ctx, path, data)
    return f"{verb} {quoted(path)} ({size_text(len(data))}).{said}{ctx.reach.namesake(path)}"


def _editing(ctx: FileContext, path: str, old_string: str, new_string: str) -> Caution | None:
    if _in_skills(ctx, path):
        return _skill_write(ctx, path, _edited(ctx, path, old_string, new_string)[0]).caution
    return _prompt_caution(ctx, path)


@needs_yes(_editing)
def edit_file(ctx: FileContext, path: str, old_string: str, new_string: str) -> str:
    """Replace one piece of text in a file, leaving the rest as it is.

    Args:
        path: Relative to the working folder, or starting with workspace/, shared/ or skills/.
        old_string: The exact text to replace, with enough around it to match only once.
        new_string: The text to put in its place. Empty to delete it.
    """
    with _changing:
        data, line = _edited(ctx, path, old_string, new_string)
        return f"Edited {quoted(path)} at line {line}.{_write(ctx, path, data)}"


def _edited(ctx: FileContext, path: str, old_string: str, new_string: str) -> tuple[bytes, int]:
    if not old_string:
        raise ToolError("old_string is empty. Give the text to replace, or use write_file for a whole file.")
    _check_text("old_string", old_string)
    _check_text("new_string", new_string)
    with ctx.reach.at(path) as (folder, relative):
        data = folder.read(relative, WRITE_BYTES)
        encoding = _text_encoding(path, data, len(data))
        try:
            stored = data[len(encoding.mark) :].decode(encoding.codec, encoding.lossless)
            edited, line = replace_once(stored, encoding, old_string, new_string)
            data = encoding.mark + edited.encode(encoding.codec, encoding.lossless)
        except UnicodeDecodeError as error:
            raise ToolError(f"{quoted(path)} is damaged {encoding.codec} text. Replace it with write_file.") from error
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{quoted(path)} is in the encoding {encoding.codec}, which has no {error.object[error.start]!r}. "
                "Leave that character out, or replace the file with write_file, which writes UTF-8."
            ) from error
    return _within_limit(data), line


def _moving(ctx: FileContext, from_: str, to: str) -> Caution | None:
    if not (_in_skills(ctx, from_) or _in_skills(ctx, _target(from_, to))):
        return _prompt_caution(ctx, from_, _target(from_, to))
    _free_target(ctx, from_, to := _target(from_, to))
    return _skill_move(ctx, from_, to).caution


@needs_yes(_moving)
def move_file(ctx: FileContext, from_: str, to: str) -> str:
    """Move or rename a file or a folder, making any missing folders. It never replaces anything.

    Args:
        from_: What to move: relative to the working folder, or starting with workspace/, shared/ or skills/.
        to: Its new path, which must be free. End it with / to move into that folder under the same name.
    """
    to, said = _target(from_, to), ""
    with _changing, ctx.reach.at(from_) as (folder, relative):
        into, new_relative = _free_target(ctx, from_, to)
        if folder in ctx.reach.skills or into in ctx.reach.skills:
            change = _skill_move(ctx, from_, to)
            _check_agreed(ctx, change.caution)
            said = change.apply()
        else:
            _check_agreed(ctx, _prompt_caution(ctx, from_, to))
        if into not in ctx.reach.skills:
            folder.move(relative, into, new_relative)
    return f"Moved {quoted(from_)} to {quoted(to)}.{said}"


def _target(from_: str, to: str) -> str:
    return to + os.path.basename(from_.rstrip("/")) if to.endswith("/") else to


def _free_target(ctx: FileContext, from_: str, to: str) -> tuple[Folder, str]:
    (into, new_relative), (folder, relative) = ctx.reach.resolve(to), ctx.reach.resolve(from_)
    if folder.kind(relative) and (taken := into.kind(new_relative)):
        remedy = "To move into it, end `to` with /." if taken is Kind.FOLDER else "Choose another name."
        raise ToolError(f"{quoted(to)} already exists, and move_file replaces nothing. {remedy}")
    return into, new_relative


def _skill_write(ctx: FileContext, path: str, data: bytes) -> "SkillChange":
    from pepe.supervisor.tools import skill_changes

    return skill_changes.for_write(ctx.reach, path, data)


def _skill_move(ctx: FileContext, from_: str, to: str) -> "SkillChange":
    from pepe.supervisor.tools import skill_changes

    change = skill_changes.for_move(ctx.reach, from_, to)
    if also := _prompt_caution(ctx, from_, to):
        return replace(change, caution=replace(change.caution, reason=f"{change.caution.reason}, and {also.reason}"))
    return change


def list_dir(ctx: FileContext, path: str = ".") -> str:
    """List a folder: its folders first, each ending with /, then its files with their sizes.

    Args:
        path: Relative to the working folder, which is the default, or starting with workspace/, shared/ or skills/.
    """
    entries = ctx.reach.entries(path, COUNTED + 1)
    entries.sort(key=lambda entry: (entry.kind is not Kind.FOLDER, entry.name.casefold()))
    namesake = ctx.reach.namesake(path).strip()
    room = ctx.result_limit - _NOTE_ROOM - len(namesake)
    lines = []
    for line in map(_listed, entries[:LISTED]):
        if (room := room - len(line) - 1) < 0:
            break
        lines.append(line)
    if len(lines) < len(entries):
        total = f"more than {COUNTED:,}" if len(entries) > COUNTED else f"{len(entries):,}"
        lines.append(f"[{len(lines):,} of {total} entries shown. To find others, use a command such as find.]")
    return ("\n".join(lines) or "[The folder is empty.]") + (f"\n[{namesake}]" if namesake else "")


def _write(ctx: FileContext, path: str, data: bytes) -> str:
    """Returns a sentence for the result, with a space before it, or ""."""
    folder, relative = ctx.reach.resolve(path)
    before, said = _held(folder, relative), ""
    if folder in ctx.reach.skills:
        change = _skill_write(ctx, path, data)
        _check_agreed(ctx, change.caution)
        said = change.apply()
    else:
        _check_agreed(ctx, _prompt_caution(ctx, path))
        folder.write(relative, data)
    ctx.changes.append(Change(path, before, data))
    return said


def _held(folder: Folder, relative: str) -> bytes:
    """Only for the diff, so a file that is missing, too large or unreadable counts as empty."""
    try:
        return folder.read(relative, WRITE_BYTES)
    except ToolError:
        return b""


def _in_skills(ctx: FileContext, path: str) -> bool:
    return ctx.reach.resolve(path)[0] in ctx.reach.skills


def _prompt_caution(ctx: FileContext, *paths: str) -> Caution | None:
    changed = [folder.root / relative for folder, relative in map(ctx.reach.resolve, paths)]
    caution = prompt_files.caution(ctx.reach.place.workspace, *changed)
    return caution if caution and not ctx.manages_itself else folder_files.caution(ctx.reach.place, *changed)


def _check_agreed(ctx: FileContext, caution: Caution | None) -> None:
    """Files can change while a person thinks, so the need for a yes is worked out again just before the change."""
    if caution and caution != ctx.agreed:
        raise ToolError("Nothing was done: the files changed after this call was checked. Make the call again.")


def _encoded(content: str) -> bytes:
    _check_text("content", content)
    return _within_limit(content.encode())


def _listed(entry: Entry) -> str:
    name = printable(entry.name).replace("\n", "\\n")
    if entry.kind is Kind.FOLDER:
        return f"{name}/"
    return f"{name} ({size_text(entry.size) if entry.kind is Kind.FILE else entry.kind})"


def _text_encoding(path: str, data: bytes, size: int) -> Encoding:
    if (encoding := sniff(data)) is None:
        raise ToolError(f"{quoted(path)} is a binary file ({size_text(size)}), not text. Use a command that reads it.")
    return encoding


def _check_text(parameter: str, text: str) -> None:
    if "\0" in text:
        raise ToolError(f"{parameter} holds a NUL character. The file tools take only text.")
    if well_formed(text) != text:
        raise ToolError(f"{parameter} holds a lone surrogate, which is not valid Unicode. Send the whole character.")


def _within_limit(data: bytes) -> bytes:
    if len(data) > WRITE_BYTES:
        raise ToolError(f"The file would have {len(data):,} bytes, and the limit is {size_text(WRITE_BYTES)}.")
    return data
