"""An agent's memory files, and the builtin search of them."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pepe.protocol.encoding import decode
from pepe.protocol.limits import MIB
from pepe.protocol.slots import MemoryHit
from pepe.sandbox.folder import Folder, Missing

NAMES = ("MEMORY.md", "USER.md", "people.md")
FILE_BYTES = 4 * MIB

_WHOLE_BLOCK = 600
_LONGEST_ENTRY = 2000
# A block ends at a blank line, and before a list item, a heading or a table row.
_BLOCK_END = re.compile(r"\n(?=[ \t]*(?:\n|[-*+•] |\d{1,9}[.)] |#{1,6} |\|))")
# Normalising a run of combining marks takes quadratic time, so it is done in pieces, cut at a space where possible.
_PIECE = re.compile(r".{1,256}\S{0,256}", re.DOTALL)
# What word processors and phones put in place of typed quotes and dashes, and what pasted text hides in words.
_AS_TYPED = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e\xab\xbb", '"')
    | dict.fromkeys("\u2010\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\xad\u200b\u2060\ufeff", "")
)


def read_memory(workspace: Path) -> dict[str, str]:
    """The memory files that exist, by name. Raises FolderError for one that is there and cannot be read."""
    folder, files = Folder(workspace, "workspace/"), {}
    for name in NAMES:
        with suppress(Missing):
            files[name] = decode(folder.read(name, FILE_BYTES)).replace("\r\n", "\n").replace("\r", "\n")
    return files


def search(files: dict[str, str], query: str, limit: int) -> list[MemoryHit]:
    """The entries that hold the query, in file order, whatever their case, Unicode form, spacing, quotes or dashes."""
    if not (needle := _folded(query)):
        return []
    hits = (MemoryHit(file=name, entry=entry) for name, text in files.items() for entry in _entries(text, needle))
    return list(islice(hits, min(max(limit, 0), FILE_BYTES)))


def _folded(text: str) -> str:
    if not text.isascii():
        pieces = (unicodedata.normalize("NFKD", piece).casefold() for piece in _PIECE.findall(text))
        text = "".join(unicodedata.normalize("NFKC", piece) for piece in pieces).translate(_AS_TYPED)
    return " ".join(text.casefold().split())


def _entries(text: str, needle: str) -> Iterator[str]:
    for block in map(str.strip, _BLOCK_END.split(text)):
        if not block or needle not in _folded(block):
            continue
        # A long block is most often a fact on each line.
        lines = block.split("\n") if len(block) > _WHOLE_BLOCK else []
        for entry in [line.strip() for line in lines if needle in _folded(line)] or [block]:
            yield _excerpt(entry, needle)


def _excerpt(entry: str, needle: str) -> str:
    if len(entry) <= _LONGEST_ENTRY:
        return entry
    windows = (entry[start : start + _LONGEST_ENTRY] for start in range(0, len(entry), _LONGEST_ENTRY // 2))
    return next((window for window in windows if needle in _folded(window)), entry[:_LONGEST_ENTRY])
