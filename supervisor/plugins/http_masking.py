"""Finding a secret's value in a reply, in the spellings that servers give it, and putting its placeholder there."""

import base64
import functools
import html
import json
import re
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pepe.protocol.limits import HTTP_BODY_BYTES
from pepe.supervisor.web.body import too_large

_CHARSETS = ("utf-8", "latin-1", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_BASE64 = string.ascii_letters + string.digits + "+/-_"
_SCHEME = re.compile(r"(?:Bearer|Basic|Token) +", re.IGNORECASE)
_PLAIN_RUN = re.compile("[A-Za-z0-9]+")
# Shorter fragments turn up in any text.
_SHORTEST_FRAGMENT = 4
# A search holds the interpreter's lock, so a long one would stall the event loop even from a thread.
_STEP_BYTES = 128 * 1024


@dataclass(frozen=True)
class _Spelling:
    """`anchor` is in every match: looking for it first spares nearly all replies the slower pattern."""

    anchor: bytes
    pattern: bytes
    placeholder: bytes
    length: int


def mask(data: bytes, placeholders: Mapping[str, str]) -> bytes:
    """`placeholders` is keyed by value. Raises WebError if they make the data outgrow the limit on bodies."""
    # The longest first: a secret can be a part of another.
    known = sorted((each for pair in placeholders.items() for each in _spellings(*pair)), key=lambda each: -each.length)
    # No match is longer than its pattern.
    overlap = max((len(spelling.pattern) for spelling in known), default=0)
    masked, done = bytearray(), 0
    for start in range(0, len(data), _STEP_BYTES):
        window = data[start : start + _STEP_BYTES + overlap]
        wide = b"\0" in window
        present = [each for each in known if (wide or b"\0" not in each.anchor) and each.anchor in window]
        if not present:
            continue
        pattern = re.compile(b"|".join(b"(" + spelling.pattern + b")" for spelling in present))
        for found in pattern.finditer(window, max(done - start, 0)):
            if found.start() >= _STEP_BYTES:
                break
            masked += data[done : start + found.start()] + present[(found.lastindex or 1) - 1].placeholder
            done = start + found.end()
        if len(masked) > HTTP_BODY_BYTES:
            raise too_large()
    return bytes(masked + data[done:]) if done else data


@functools.lru_cache(maxsize=64)
def _spellings(value: str, placeholder: str) -> list[_Spelling]:
    token = value[scheme.end() :] if (scheme := _SCHEME.match(value)) else value
    forms = dict.fromkeys(form for text in (value, token) if text for form in _forms(text))
    return list(dict.fromkeys(_spelling(*form, charset, placeholder) for form in forms for charset in _CHARSETS))


def _forms(value: str) -> Iterator[tuple[str, bool, bool]]:
    """Each text that gives the value away, and whether the base64 digits before and after it hold some of its bits."""
    raw = value.encode(errors="replace")
    whole = [value, raw.decode("latin-1"), f"%{raw.hex('%')}", f"%{raw.hex('%')}".upper()]
    if len(value) >= _SHORTEST_FRAGMENT:
        whole += [value.lower(), value.upper(), raw.hex(), raw.hex().upper()]
    yield from ((text, False, False) for text in whole)
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw).decode().rstrip("="), False, False
        # Inside a longer text, the digits depend on where in a group of three bytes the value starts.
        for shift in range(3):
            end, spare_bits = divmod((shift + len(raw)) * 8, 6)
            digits = encode(bytes(shift) + raw).decode()[(0, 2, 3)[shift] : end]
            if len(digits) >= _SHORTEST_FRAGMENT:
                yield digits, shift > 0, spare_bits > 0


def _spelling(text: str, before: bool, after: bool, charset: str, placeholder: str) -> _Spelling:
    digit = _any_of([*_BASE64], charset) + b"?"
    characters = {character: _any_of(_escapes(character), charset) for character in set(text)}
    pattern = digit * before + b"".join(characters[character] for character in text) + digit * after
    anchor: str = max(_PLAIN_RUN.findall(text), key=len, default="")
    return _Spelling(anchor.encode(charset), pattern, placeholder.encode(charset), len(text) + before + after)


def _any_of(choices: list[str], charset: str) -> bytes:
    pattern = b"|".join(re.escape(choice.encode(charset, "backslashreplace")) for choice in choices)
    return b"(?:" + pattern + b")" if len(choices) > 1 else pattern


def _escapes(character: str) -> list[str]:
    """A character as it is, and as URLs, JSON and HTML write it."""
    if character.isascii() and character.isalnum():
        return [character]
    code, percent = ord(character), "%" + character.encode(errors="replace").hex("%")
    units = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    escapes = {character, f"\\{character}", json.dumps(character)[1:-1], html.escape(character)}
    escapes |= {f"&#{code};", f"&#{code:03};", "+" if character == " " else character}
    for case in (str.lower, str.upper):
        escapes |= {case(percent), case(percent).replace("%", "%25"), f"&#x{case(f'{code:x}')};"}
        escapes.add("".join(f"\\u{case(unit)}" for unit in units))
    # JSON inside JSON doubles each backslash.
    escapes |= {json.dumps(escape)[1:-1] for escape in escapes}
    return sorted(escapes, key=lambda escape: (-len(escape), escape))
