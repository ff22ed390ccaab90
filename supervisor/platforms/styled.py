"""A reply as plain text with ranges of style, and its split to a platform's limit.

Only these styles can come out of a model's Markdown. All else stays text, and a link shows where it leads.
"""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from pepe.supervisor.platforms.messages import Outgoing

if TYPE_CHECKING:
    from markdown_it.rules_block import StateBlock
    from markdown_it.tree import SyntaxTreeNode


class Style(StrEnum):
    BOLD = "bold"
    ITALIC = "italic"
    STRIKE = "strike"
    CODE = "code"
    BLOCK = "block"
    QUOTE = "quote"


_STYLES = {
    "strong": Style.BOLD,
    "heading": Style.BOLD,
    "em": Style.ITALIC,
    "s": Style.STRIKE,
    "code_inline": Style.CODE,
    "fence": Style.BLOCK,
    "code_block": Style.BLOCK,
    "table": Style.BLOCK,
    "blockquote": Style.QUOTE,
}
_CONTAINERS = ("root", "blockquote")
_BREAKS = ("\n\n", "\n", " ")
_JOINER = "\u200d"
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-:| \t]+")
_LANGUAGE = re.compile(r"[\w+#-]{1,30}(?!\S)", re.ASCII)
_DEEPEST_INDENT = 12


@dataclass(frozen=True)
class Span:
    """In characters. Spans nest, and never cross."""

    style: Style
    start: int
    end: int
    language: str = ""


@dataclass(frozen=True)
class Styled:
    """An outer span comes before those inside it."""

    text: str
    spans: Sequence[Span] = ()

    @classmethod
    def of(cls, message: Outgoing) -> "Styled":
        read = _Reader(message.text).read() if message.markdown else None
        return read if read and read.text.strip() else cls(message.text)

    def part(self, start: int, end: int) -> "Styled":
        inside = (span for span in self.spans if span.start < end and span.end > start)
        spans = [Span(one.style, max(one.start - start, 0), min(one.end, end) - start, one.language) for one in inside]
        return Styled(self.text[start:end], spans)

    def runs(self) -> Iterator[tuple[str, tuple[Span, ...]]]:
        """Each stretch of the text with the spans that are over it, outermost first."""
        edges = sorted({0, len(self.text), *(at for span in self.spans for at in (span.start, span.end))})
        over, taken = list[Span](), 0
        for start, end in itertools.pairwise(edges):
            over = [span for span in over if span.end > start]
            while taken < len(self.spans) and self.spans[taken].start <= start:
                over.append(self.spans[taken])
                taken += 1
            yield self.text[start:end], tuple(over)

    def split(self, most: int, fits: Callable[["Styled"], bool] = lambda piece: True) -> list["Styled"]:
        """Pieces of `most` characters or fewer that each fit. None is blank, and a style goes on in the next."""
        pieces, start, near, taken, longest = [], 0, list[Span](), 0, most
        while start < len(self.text):
            ahead = bisect.bisect_left(self.spans, start + most, taken, key=lambda span: span.start)
            near, taken = [span for span in (*near, *self.spans[taken:ahead]) if span.end > start], ahead
            source = Styled(self.text, near)
            size = longest = _longest(source, start, min(most, len(self.text) - start), fits, guess=longest)
            window = source.part(start, start + size)
            if start + size < len(self.text):
                size = _break_in(self.text[start : start + size + 1])
            # Less text can take more markup, as when a cut link has to be escaped.
            while (piece := _trimmed(window, size)).text and size > 1 and not fits(piece):
                size = _break_in(window.text[: size * 3 // 4 + 1])
            if piece.text:
                pieces.append(piece)
            start += size
        return pieces

    def split_by(self, most: int, fullness: Callable[["Styled"], float]) -> list["Styled"]:
        """For a measure that is slow to take, and 1 at the limit. It aims a little short, which spares the search."""
        if (whole := fullness(self)) > 1:
            most = min(most, max(int(len(self.text) / whole * 0.95), 1))
        return self.split(most, lambda piece: fullness(piece) <= 1)


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _trimmed(window: Styled, size: int) -> Styled:
    shown = window.text[:size].rstrip()
    return window.part(len(shown) - len(shown.lstrip("\n")), len(shown))


def _longest(source: Styled, start: int, most: int, fits: Callable[[Styled], bool], guess: int) -> int:
    """To within a sixteenth. Each try renders a piece, so the search moves outward from the size of the last one."""
    good, bad, size, step = 0, most + 1, min(guess, most), max(guess // 16, 1)
    while True:
        good, bad = (size, bad) if fits(source.part(start, start + size)) else (good, size)
        if good == most or (bad <= most and bad - good <= max(good // 16, 1)):
            return max(good, 1)
        middle = (good + bad) // 2
        size = min(good + step, most) if bad > most else middle if good else max(bad - step, middle)
        step *= 2


def _break_in(text: str) -> int:
    """All but the last character fit."""
    size = len(text) - 1
    for mark in _BREAKS:
        if (at := text.rfind(mark, size // 2, size)) > 0:
            return at + len(mark)
    ends = range(size, max(size - 16, 0), -1)
    return next((at for at in ends if not _joins(text[at]) and text[at - 1] != _JOINER), size)


def _joins(character: str) -> bool:
    return character == _JOINER or unicodedata.category(character) in ("Mn", "Mc", "Me", "Sk")


def _table(state: "StateBlock", first: int, end: int, silent: bool) -> bool:
    """A table is shown as it was written. The parser's own rule makes a token of each cell, even of those left out."""

    def line(at: int) -> str:
        inside = at < end and state.sCount[at] >= state.blkIndent
        return state.src[state.bMarks[at] + state.tShift[at] : state.eMarks[at]] if inside else ""

    if not (_TABLE_RULE.fullmatch(line(first + 1)) and "|" in line(first)):
        return False
    if not silent:
        state.line = next(at for at in itertools.count(first + 2) if "|" not in line(at))
        state.push("table", "", 0).content = state.getLines(first, state.line, state.blkIndent, False)
    return True


class _Reader:
    def __init__(self, source: str) -> None:
        self._source = source
        self._open: set[Style] = set()
        self._parts: list[str] = []
        self._size = 0
        self._spans: list[Span] = []

    def read(self) -> Styled | None:
        """None for what the parser would read only in part."""
        from markdown_it import MarkdownIt
        from markdown_it.tree import SyntaxTreeNode

        parser = MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable("reference")
        parser.block.ruler.before("lheading", "verbatim_table", _table, {"alt": ["paragraph"]})
        tokens = parser.parse(self._source)
        if any(token.level >= parser.options["maxNesting"] - 2 for token in tokens):
            return None
        try:
            self._node(SyntaxTreeNode(tokens), "")
        except RecursionError:
            return None
        return Styled("".join(self._parts), [span for span in self._spans if span.end > span.start])

    def _write(self, text: str) -> None:
        self._parts.append(text)
        self._size += len(text)

    def _node(self, node: "SyntaxTreeNode", indent: str) -> None:
        if (style := _STYLES.get(node.type)) is None or style in self._open:
            return self._content(node, indent)
        info = node.info.strip() if node.type == "fence" else ""
        language = found[0] if (found := _LANGUAGE.match(info)) else ""
        if rest := info.removeprefix(language).strip():
            self._write(f"{rest}\n")
        at = len(self._spans)
        self._spans.append(Span(style, self._size, self._size, language))
        self._open.add(style)
        self._content(node, indent)
        self._open.remove(style)
        self._spans[at] = replace(self._spans[at], end=self._size)
        return None

    def _content(self, node: "SyntaxTreeNode", indent: str) -> None:
        match node.type:
            case "text" | "code_inline":
                self._write(node.content)
            case "fence" | "code_block" | "table":
                self._write(node.content.rstrip("\n"))
            case "softbreak" | "hardbreak":
                self._write(f"\n{indent}")
            case "hr":
                self._write("———")
            case "link" | "image":
                self._link(node, indent)
            case "bullet_list" | "ordered_list":
                for at, item in enumerate(node.children):
                    mark = f"{item.info}. " if node.type == "ordered_list" else "• "
                    self._write(f"\n{indent}{mark}" if at else mark)
                    self._children(item, (indent + " " * len(mark))[:_DEEPEST_INDENT], "\n")
            case kind:
                self._children(node, indent, "\n\n" if kind in _CONTAINERS else "")

    def _children(self, node: "SyntaxTreeNode", indent: str, between: str) -> None:
        for at, child in enumerate(node.children):
            if at and between:
                self._write(between + ("" if _STYLES.get(child.type) is Style.BLOCK else indent))
            if child.type in ("em", "strong") and _is_notation(child, node.children[at - 1] if at else None):
                self._write(child.markup)
                self._content(child, indent)
                self._write(child.markup)
            else:
                self._node(child, indent)

    def _link(self, node: "SyntaxTreeNode", indent: str) -> None:
        first, url = len(self._parts), str(node.attrs.get("href") or node.attrs.get("src") or "")
        if node.markup == "autolink":  # its label is the URL decoded, which may be another
            self._write(url.removeprefix("mailto:"))
            return
        self._children(node, indent, "")
        label = "".join(self._parts[first:])
        if url and url.removeprefix("mailto:") != label:
            self._write(f" ({url})" if label else url)
        if title := node.attrs.get("title"):
            self._write(f' "{title}"')


def _is_notation(node: "SyntaxTreeNode", before: "SyntaxTreeNode | None") -> bool:
    """2*3*4 and __init__ are emphasis to Markdown, and would say something else without their marks."""
    inside = node.children[0].content if node.children and node.children[0].type == "text" else ""
    if node.markup == "__":
        return len(node.children) == 1 and inside.isidentifier() and inside.islower()
    last = before.content[-1:] if before and before.type == "text" else ""
    return bool(re.fullmatch(r"[A-Za-z0-9)][A-Za-z0-9(]", last + inside[:1]))
