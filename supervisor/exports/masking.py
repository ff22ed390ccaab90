"""Taking secrets out of stored text, in the spellings that commands, JSON and URLs give them."""

import base64
import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from pepe.supervisor.config.secrets import API_TOKEN, MASK

Span = tuple[int, int]

SHORTEST = 8
"""Shorter values are placeholders such as "ollama", and masking them would garble ordinary text."""
_SHORTEST_LINE = 16
_SHORTEST_PIECE = 4
_SCHEME = re.compile(r"\A(?:Bearer|Basic|Token) +", re.IGNORECASE)
_PLAIN_RUN = re.compile("[A-Za-z0-9]+")
_BLANK = r"(?:\s|\\{1,4}[nrt]|%(?:20|0[9ADad])|\+){1,64}"
_CUT = re.compile(r"\n\[… \d+ (?:characters|bytes) left out …\]\n")
_JSON_STRING = re.compile(r'"(?>[^"\\]++|\\.)*+"?', re.DOTALL)
_KEY_EDGE = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{40,}+=*")
_KEY_GAP = 200
"""The most between two lines of a private key: line numbers, a file's name, or the key's headers."""
_LONGEST_KEY = 16_384
# Credentials that their issuers made easy to recognise. They are found even after the config has dropped them.
_SHAPES = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?:sk-(?:ant|proj|or|svcacct|admin)-[\w-]{32,}|sk-[A-Za-z0-9]{32,}"
    r"|gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{24,}|[rs]k_live_\w{24,}"
    r"|AIza[\w-]{35}(?![\w+/-])|A[KS]IA[A-Z0-9]{16}(?![\w+/]))",
    re.ASCII,
)
_URL_PASSWORD = re.compile(r"://[^\s/:@\"'<>]{0,128}:([^\s/@\"'<>${]{8,256})@")


class _Secret:
    def __init__(self, text: str) -> None:
        self.text = text
        # It is in every spelling, so nearly all texts are spared the pattern.
        self.anchor: str = max(_PLAIN_RUN.findall(text), key=len, default="")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        words = ("".join(map(_spelt, word)) for word in self.text.split())
        return re.compile(_BLANK.join(words))


class Mask:
    """`then` is a last pass, for what only the running process has learnt."""

    def __init__(self, values: Iterable[str], then: Callable[[str], str] = str) -> None:
        self._secrets = [_Secret(form) for form in {form for value in values for form in _forms(value.strip())}]
        self._then = then

    def __call__(self, text: str, *, cut: bool = False) -> str:
        """With `cut`, the text is the start of a longer one, and may end in the first part of a secret."""
        if not text:
            return text
        spans = [*_private_keys(text), *(found.span() for found in _SHAPES.finditer(text))]
        spans += (found.span() for found in API_TOKEN.finditer(text))
        spans += (found.span(1) for found in _URL_PASSWORD.finditer(text))
        for secret in self._secrets:
            if secret.anchor in text:
                spans += (found.span() for found in secret.pattern.finditer(text))
        for gap in _CUT.finditer(text):
            spans += (*self._heads(text, gap.start()), *self._tails(text, gap.end()))
        if cut:
            spans += self._heads(text, len(text.removesuffix("…")))
        return self._then(_without(text, spans))

    def arguments(self, text: str) -> str:
        """A call's arguments: JSON, perhaps broken, in which any character may be an escape."""

        def masked(found: re.Match[str]) -> str:
            try:
                value = json.loads(found[0], strict=False) if "\\" in found[0] else ""
            except ValueError:
                return found[0]
            return found[0] if (clean := self(value)) == value else json.dumps(clean, ensure_ascii=False)

        return self(_JSON_STRING.sub(masked, text))

    def _heads(self, text: str, end: int) -> Iterator[Span]:
        for secret in (secret.text for secret in self._secrets):
            at = max(end - len(secret), 0) - 1
            while (at := text.find(secret[:_SHORTEST_PIECE], at + 1, end)) >= 0:
                if secret.startswith(text[at:end]):
                    yield at, end

    def _tails(self, text: str, start: int) -> Iterator[Span]:
        for secret in (secret.text for secret in self._secrets):
            at = start - 1
            while (at := text.find(secret[-_SHORTEST_PIECE:], at + 1, start + len(secret))) >= 0:
                if secret.endswith(text[start : at + _SHORTEST_PIECE]):
                    yield start, at + _SHORTEST_PIECE


def _forms(value: str) -> Iterator[str]:
    value = _SCHEME.sub("", value)
    if len(value) < SHORTEST:
        return
    yield value
    # A file is often shown with its lines numbered, or in part.
    lines = (line.strip() for line in value.splitlines())
    yield from (line for line in lines if len(line) >= _SHORTEST_LINE and not line.startswith("-----"))
    raw = value.encode(errors="replace")
    yield base64.b64encode(raw).decode().rstrip("=")
    # Inside a longer text, the digits depend on where in a group of three bytes the value starts.
    for shift, first in enumerate((0, 2, 3)):
        yield base64.b64encode(bytes(shift) + raw).decode()[first : (shift + len(raw)) * 8 // 6]


def _spelt(character: str) -> str:
    """A pattern for it as it is, behind backslashes, and as JSON, URLs and HTML write it."""
    if _PLAIN_RUN.match(character):
        return character
    units = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    coded = (
        "".join(rf"\\{{1,4}}u{unit}" for unit in units),
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace")),
        f"&#(?:0?{ord(character)}|x{ord(character):x});",
    )
    named = "" if html.escape(character) == character else f"{html.escape(character)}|"
    return rf"(?:(?i:{'|'.join(coded)})|{named}\\{{0,7}}{re.escape(character)})"


def _private_keys(text: str) -> Iterator[Span]:
    """What lies between a key's first and last line. With only one of them, the lines of key next to it."""
    if "PRIVATE KEY" not in text:
        return
    edges = list(_KEY_EDGE.finditer(text))
    for before, after in zip([None, *edges], [*edges, None], strict=True):
        start, end = before.end() if before else 0, after.start() if after else len(text)
        opened, closed = before and before[1] == "BEGIN", after and after[1] == "END"
        if opened and closed and end - start <= _LONGEST_KEY:
            yield start, end
            continue
        lines = [found.span() for found in _KEY_LINE.finditer(text, start, end)] if opened or closed else []
        if opened:
            yield _next_to(start, lines)
        if closed:
            yield _next_to(end, [(last, first) for first, last in reversed(lines)])


def _next_to(edge: int, lines: Iterable[Span]) -> Span:
    """Each line has its nearer end first."""
    reached = edge
    for near, far in lines:
        if abs(near - reached) > _KEY_GAP:
            break
        reached = far
    return min(edge, reached), max(edge, reached)


def _without(text: str, spans: list[Span]) -> str:
    """Secrets that overlap go as one, so that none leaves the rest of another."""
    kept: list[str] = []
    done = 0
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if start >= done:
            kept += (text[done:start], MASK)
        done = max(done, end)
    return "".join(kept) + text[done:]
