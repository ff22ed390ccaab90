"""The draft. A long paste stands in it as a short mark, so that editing stays quick and the draft readable."""

import re

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from pepe.cli.console.history import KeptHistory
from pepe.protocol.text import printable

_PASTE_LINES, _PASTE_CHARACTERS = 20, 2000
_EDITED_CHARACTERS = 10_000
_MARK = re.compile(r"\[paste \d+: [\d,]+ (?:lines|characters)\]")


class Editor:
    def __init__(self, history: KeptHistory) -> None:
        self.buffer = Buffer(history=history, multiline=True)
        self._history = history
        self._pastes: dict[str, str] = {}

    def paste(self, text: str) -> None:
        long = len(text) > _PASTE_CHARACTERS or text.count("\n") > _PASTE_LINES
        self.buffer.insert_text(self._fold(text) if long else text)

    def offer(self, text: str) -> None:
        """Put text ahead of the draft. The cursor keeps its place in the draft."""
        if not (text := printable(text)):
            return
        for mark, pasted in self._pastes.items():
            text = text.replace(pasted, mark)
        if len(text) > _EDITED_CHARACTERS:
            text = self._fold(self._unfold(text))
        draft = self.buffer.document
        ahead = text + "\n\n" if draft.text else text
        self.buffer.document = Document(ahead + draft.text, len(ahead) + draft.cursor_position)

    def backspace(self) -> None:
        before = self.buffer.document.text_before_cursor
        mark = before[before.rfind("[") :]
        self.buffer.delete_before_cursor(len(mark) if mark in self._pastes else 1)

    def take(self) -> str:
        """Empty the editor, and give what it held."""
        shown = self.buffer.text
        text = self._unfold(shown)
        # Only what the user can see may make it a command.
        if text.startswith(("/", "!")) and _MARK.match(shown):
            text = " " + text
        if text.strip():
            self._history.remember(text)
        self.buffer.reset()
        self.buffer.load_history_if_not_yet_loaded()
        return text

    def _fold(self, text: str) -> str:
        lines = text.rstrip("\n").count("\n") + 1
        size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
        mark = f"[paste {len(self._pastes) + 1}: {size}]"
        self._pastes[mark] = text
        return mark

    def _unfold(self, text: str) -> str:
        return _MARK.sub(lambda found: self._pastes.get(found[0], found[0]), text)
