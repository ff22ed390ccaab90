"""Context files: the `AGENTS.md` or `CLAUDE.md` of Pepe's home, of the working folder, and of each folder above it."""

import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.wording import size_text
from pepe.sandbox.folder import Folder, FolderError, quoted
from pepe.supervisor.config.home import Home
from pepe.supervisor.context.quoting import file_block
from pepe.supervisor.skills.document import text_of

NAMES = ("AGENTS.md", "CLAUDE.md")
FILE_BYTES = 128 * 1024
ALL_BYTES = 256 * 1024

# Other tools' instructions, such as .cursorrules, but not the .env that a user adds to a cloned repository.
_LINKABLE = (".md", ".mdc", "rules")
_HEADING = (
    "These files hold instructions for work in this place, from the most general to the most specific. Where they "
    "disagree, the later one holds. The user's own words come before them all."
)


@dataclass(frozen=True)
class ContextFile:
    path: Path
    text: str


def context_files(home: Home, folder: Path, note: Callable[[str], None] = lambda _: None) -> list[ContextFile]:
    """In the order of the prompt. `note` is told why a file is left out. Blocking."""
    here = Path(os.path.realpath(folder))
    files: list[ContextFile] = []
    seen: set[Path] = set()
    for directory in dict.fromkeys((home.root, *reversed(here.parents), here)):
        for path in (directory / name for name in NAMES):
            if not os.path.lexists(path):
                continue
            if (real := Path(os.path.realpath(path))) in seen:
                break
            try:
                files.append(ContextFile(path, _read(path, real)))
            except FolderError as error:
                note(str(error))
                if real == path:
                    seen.add(real)
            else:
                seen.add(real)
                break
    return _fitting([file for file in files if file.text], home, note)


def prompt_section(files: Sequence[ContextFile]) -> str | None:
    return "\n\n".join([_HEADING, *(file_block(file.path, file.text) for file in files)]) if files else None


def _read(path: Path, real: Path) -> str:
    directory = path.parent
    if not real.is_relative_to(directory):
        raise _refusal(path, "is a link that leads out of its folder. Put a copy there instead")
    if not real.name.lower().endswith(_LINKABLE):
        raise _refusal(path, f"is a link to {quoted(real.name)}, which is not Markdown. Put a copy there instead")
    try:
        link, around = path.lstat(), directory.stat()
    except OSError as error:
        raise _refusal(path, f"cannot be used: {error.strerror}") from error
    holder = Folder(directory, f"{str(directory).rstrip('/')}/")
    with holder.open(str(real.relative_to(directory)), FILE_BYTES) as file:
        if _planted(link, around) or _planted(os.fstat(file.fileno()), around):
            raise _refusal(path, "may be another user's, and lies in a folder that anyone can write to")
        text = text_of(file.read(FILE_BYTES))
    if text is None:
        raise _refusal(path, "is not text. Save it as plain text")
    return text.strip()


def _planted(file: os.stat_result, directory: os.stat_result) -> bool:
    """A hard link has the owner of the file, whoever made it."""
    foreign = file.st_uid not in (os.geteuid(), 0, directory.st_uid) or file.st_nlink > 1
    return foreign and bool(directory.st_mode & stat.S_IWOTH)


def _fitting(files: list[ContextFile], home: Home, note: Callable[[str], None]) -> list[ContextFile]:
    """The user's own file has the first claim to the room, then those nearest to the work."""
    room, kept = ALL_BYTES, set()
    for file in sorted(files, key=lambda file: (file.path.parent != home.root, -len(file.path.parts))):
        if (size := len(file.text.encode())) <= room:
            room -= size
            kept.add(file.path)
        else:
            note(f"{quoted(str(file.path))} does not fit: context files can have {size_text(ALL_BYTES)} in all.")
    return [file for file in files if file.path in kept]


def _refusal(path: Path, cause: str) -> FolderError:
    return FolderError(f"{quoted(str(path))} {cause}.")
