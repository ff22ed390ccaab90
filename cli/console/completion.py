"""The words that could go on from the cursor: commands, templates, their arguments and `@paths`."""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from pepe.protocol.text import printable

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')
_WORD = re.compile(r"(?<!\S)\S*\Z")
_LOOKED_BACK = 4096
_FOLDER_ENTRIES = 50_000


@dataclass(frozen=True)
class Option:
    """`text` takes the place of the word at the cursor."""

    text: str
    label: str
    description: str = ""


class Completions:
    """Nothing is highlighted until an arrow is pressed, so Enter sends just what was typed."""

    def __init__(
        self,
        buffer: Buffer,
        words: Callable[[str], Sequence[tuple[str, str]]],
        folder: Callable[[], Path],
        changed: Callable[[], None],
    ) -> None:
        self.options: list[Option] = []
        self.index: int | None = None
        self._buffer, self._words, self._folder, self._changed = buffer, words, folder, changed
        self._replaced = 0
        self._listing: asyncio.Future[list[Option]] | None = None
        self._wanted = False

    def close(self) -> None:
        if self._listing:
            self._listing.cancel()
        self.options, self.index, self._listing, self._wanted = [], None, None, False

    def refresh(self) -> None:
        self.close()
        before = self._buffer.document.text_before_cursor
        end = before[-_LOOKED_BACK:]
        if (mention := _MENTION.search(end)) and not before.startswith("!"):
            self._replaced = len(mention[0])
            typed = mention[1] or mention[2] or ""
            self._listing = asyncio.get_running_loop().run_in_executor(None, paths, self._folder(), typed)
            self._listing.add_done_callback(self._listed)
        elif before.startswith("/") and (word := _WORD.search(end)):
            self._replaced = len(word[0])
            found = [Option(printable(name) + " ", name, description) for name, description in self._words(before)]
            self.options = [] if [option.label for option in found] == [word[0]] else found

    def move(self, by: int) -> None:
        start = self.index if self.index is not None else -1 if by > 0 else 0
        self.index = (start + by) % len(self.options)

    def take(self) -> None:
        """The highlighted option, or else the first."""
        if not self.options and not self._listing:
            self.refresh()
        if self._listing:
            self._wanted = True
        elif self.options:
            option, document = self.options[self.index or 0], self._buffer.document
            before = document.text[: document.cursor_position - self._replaced] + option.text
            self._buffer.document = Document(before + document.text_after_cursor, len(before))
            self.refresh()

    def _listed(self, listing: asyncio.Future[list[Option]]) -> None:
        if listing is self._listing:
            self.options, self._listing = listing.result(), None
            if self._wanted and self.options:
                self.take()
            self._changed()


def paths(folder: Path, typed: str) -> list[Option]:
    """Names that start with what was typed come before those that hold it. Hidden ones need their dot."""
    head, slash, start = typed.rpartition("/")
    start = start.casefold()
    try:
        with os.scandir(folder / os.path.expanduser(head + slash)) as entries:
            names = [
                entry.name + "/" * os.path.isdir(entry)
                for entry in islice(entries, _FOLDER_ENTRIES)
                if start in entry.name.casefold()
                and entry.name.isprintable()
                and (start.startswith(".") or not entry.name.startswith("."))
            ]
    except (OSError, ValueError):
        return []
    names.sort(key=lambda name: (not name.casefold().startswith(start), name.casefold()))
    return [Option(_mention(head + slash + name), name) for name in names]


def _mention(path: str) -> str:
    """That of a folder is left open, for the next name."""
    quote = '"' if " " in path else ""
    return f"@{quote}{path}" if path.endswith("/") else f"@{quote}{path}{quote} "
