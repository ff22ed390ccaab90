"""A text with its escapes and look-alike characters made plain, and the way back to its positions."""

import html
import unicodedata
from bisect import bisect_right

import regex

_SPELLED = regex.compile(
    r"""(?=[\\%&\x80-\U0010ffff])(?:
        \\{1,4}(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt/])
        | %(?:25)?(?:0[9AD]|2[0-9A-F]|3[A-F]|40|5[B-D]|7[B-D]) | %C2%A0
        | &(?:\#[0-9]{2,5}|\#x[0-9A-F]{2,4}|nbsp|commat);
        | (?![\x00-\x7f])[\p{Nd}\p{Zs}\p{Pd}\p{Cf}\u2212\uff01-\uff5e]
    )""",
    regex.VERBOSE | regex.IGNORECASE,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "/": "/"}
_BY_CATEGORY = {"Zs": " ", "Pd": "-", "Cf": ""}


class Folded:
    def __init__(self, original: str) -> None:
        self._ends = [0]
        self._shifts = [0]
        pieces, done = [], 0
        for found in _SPELLED.finditer(original):
            plain = _plain(found[0])
            pieces += [original[done : found.start()], plain]
            done = found.end()
            if len(plain) != len(found[0]):
                self._shifts.append(self._shifts[-1] + len(found[0]) - len(plain))
                self._ends.append(done - self._shifts[-1])
        self.text = "".join([*pieces, original[done:]])

    def origin(self, position: int) -> int:
        """Where a position of `text` lies in the original."""
        return position + self._shifts[bisect_right(self._ends, position) - 1]


def _plain(spelled: str) -> str:
    if spelled[0] == "\\":
        code = spelled.lstrip("\\")
        character = chr(int(code[1:], 16)) if code[1:] else _ESCAPES.get(code, spelled)
    elif spelled[0] == "%":
        character = chr(int(spelled[-2:], 16))
    else:
        character = html.unescape(spelled)
    if len(character) != 1 or character.isascii():
        return character
    category = unicodedata.category(character)
    if category == "Cs":
        return spelled  # half of a pair cannot stand in a value
    if character.isdecimal():
        return str(int(character))
    if "\uff01" <= character <= "\uff5e":
        return unicodedata.normalize("NFKC", character)
    return "-" if character == "\u2212" else _BY_CATEGORY.get(category, character)
