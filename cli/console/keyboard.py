"""From the bytes that a terminal sends to key presses.

prompt-toolkit's own parser gives Escape and the Alt prefix as one key, types the sequences that it does not know into
the editor, reads Shift+Enter as Enter, and takes quadratic time over a paste.
"""

import codecs
import os
import re
import termios
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

from pepe.protocol.text import printable

# Bindings can name only prompt-toolkit's keys, so three that no keyboard has stand for ours.
ESCAPE, ALT_ENTER, ALT_UP = Keys.F22, Keys.F23, Keys.F24
# An Escape that nothing follows for this long is the key itself.
ESCAPE_SECONDS = 0.05

_PASTE, _PASTED = "\x1b[200~", "\x1b[201~"
_KEY = re.compile(r"\x1b?\x1b(?:\[\[[A-E]|\[[0-?]{0,32}[$@-~]|O[@-~])|\x1b[^\x1b]|.", re.DOTALL)
_UNFINISHED = re.compile(r"\x1b?\x1b(?:\[\[|\[[0-?]{0,32}|O)?\Z")
# A key with its modifiers, as the kitty protocol and xterm's modifyOtherKeys report it.
_REPORTED = (
    re.compile(r"\x1b\[(?P<code>\d{1,3})(?:;(?P<held>\d+))?u"),
    re.compile(r"\x1b\[27;(?P<held>\d+);(?P<code>\d{1,3})~"),
)
_SHIFT, _ALT, _CTRL = 1, 2, 4
_OURS = {
    "\x1b": ESCAPE,
    "\x1bOM": Keys.Enter,
    **dict.fromkeys(("\x1b\r", "\x1b\n", "\x1b\x1bOM"), ALT_ENTER),
    **dict.fromkeys(("\x1b[1;3A", "\x1b[1;9A", "\x1b[3A", "\x1bO3A", "\x1b\x1b[A", "\x1b\x1bOA"), ALT_UP),
}


class KeyParser:
    def __init__(self) -> None:
        self._rest = ""
        self._paste: list[str] | None = None

    def feed(self, text: str) -> list[KeyPress]:
        text, at, self._rest = self._rest + text, 0, ""
        keys: list[KeyPress] = []
        while at < len(text):
            if self._paste is not None:
                if (end := text.find(_PASTED, at)) < 0:
                    # The mark that ends a paste may come in two reads.
                    end = max(at, len(text) - len(_PASTED))
                    self._paste.append(text[at:end])
                    self._rest = text[end:]
                    break
                pasted = "".join([*self._paste, text[at:end]]).replace("\r\n", "\n").replace("\r", "\n")
                keys.append(KeyPress(Keys.BracketedPaste, printable(pasted)))
                self._paste, at = None, end + len(_PASTED)
            elif _UNFINISHED.match(text, at):
                self._rest = text[at:]
                break
            elif found := _KEY.match(text, at):
                at = found.end()
                if found[0].endswith(_PASTE):
                    self._paste = []
                else:
                    keys += _presses(found[0])
        return keys

    def flush(self) -> list[KeyPress]:
        """Nothing more has come. A sequence that is well under way is still waited for, as on a slow link."""
        if self._paste is not None or len(self._rest.lstrip("\x1b")) > 1:
            return []
        rest, self._rest = self._rest, ""
        return [] if rest.strip("\x1b") else [KeyPress(ESCAPE, "") for _ in rest]


def _presses(sequence: str) -> list[KeyPress]:
    if sequence in _OURS:
        return [KeyPress(_OURS[sequence], "")]
    if reported := _REPORTED[0].fullmatch(sequence) or _REPORTED[1].fullmatch(sequence):
        return _presses(_plain(chr(int(reported["code"])), int(reported["held"] or 1) - 1))
    if known := ANSI_SEQUENCES.get(sequence):
        keys = known if isinstance(known, tuple) else (known,)
        return [KeyPress(key, "") for key in keys if key not in (ESCAPE, ALT_ENTER, ALT_UP)]
    if len(sequence) == 1:
        return [KeyPress(sequence)] if printable(sequence) == sequence else []
    if len(sequence) == 2 or sequence.startswith("\x1b\x1b"):
        return [KeyPress(Keys.Escape, ""), *rest] if (rest := _presses(sequence[1:])) else []
    return []


def _plain(key: str, held: int) -> str:
    """What a terminal that reports no modifiers would send, with Ctrl-J for Shift+Enter and Ctrl+Enter."""
    if key == "\r" and held & (_SHIFT | _CTRL):
        key = "\n"
    elif held & _CTRL and key.isascii() and key.isalpha():
        key = chr(ord(key) & 0x1F)
    return "\x1b" + key if held & _ALT else key


class Keyboard(Vt100Input):
    def __init__(self, stdin: TextIO) -> None:
        super().__init__(stdin)
        self._parser = KeyParser()
        self._decoder = codecs.getincrementaldecoder(stdin.encoding)("replace")
        self._gone = False
        self._found = termios.tcgetattr(stdin)

    @contextmanager
    def cooked_mode(self) -> Iterator[None]:
        """While suspended, the modes are the very ones that were found, and not a guess at them."""
        raw = termios.tcgetattr(self.stdin)
        termios.tcsetattr(self.stdin, termios.TCSANOW, self._found)
        try:
            yield
        finally:
            termios.tcsetattr(self.stdin, termios.TCSANOW, raw)

    def read_keys(self) -> list[KeyPress]:
        try:
            data = os.read(self.fileno(), 65_536)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        self._gone = not data
        return self._parser.feed(self._decoder.decode(data))

    def flush_keys(self) -> list[KeyPress]:
        return self._parser.flush()

    @property
    def closed(self) -> bool:
        return self._gone
