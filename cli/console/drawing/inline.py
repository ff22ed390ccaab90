"""Markdown within a paragraph: emphasis, code and links."""

from collections.abc import Sequence
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.text import Text

from pepe.cli.console.drawing.ink import ACCENT, FAINT, STRONG, clean, styled

# Past this, a paragraph is data and not prose, and the parser's worst cases grow faster than the text.
_LONGEST_PARSED = 10_000
_STYLES = {"em": "italic", "strong": STRONG, "s": "strike", "a": "underline"}
# Lines are never joined, so a backslash at the end of one has no work to do but to be read.
_BREAKS = {"softbreak": "\n", "hardbreak": "\\\n"}


class _Parser(MarkdownIt):
    """Targets are only shown, never followed, so each stays as it was written."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


def inline(source: str, colour: bool) -> Text:
    """Without colour the marks stay, since nothing else would show what they mean."""
    if len(source) > _LONGEST_PARSED:
        return styled(source)
    return _drawn(_parser().parseInline(clean(source))[0].children or (), colour)


@cache
def _parser() -> MarkdownIt:
    return _Parser("commonmark", {"html": False}).enable("strikethrough")


def _drawn(tokens: Sequence[Token], colour: bool) -> Text:
    text, last = Text(), ""
    opened: list[tuple[Token, int, str]] = []
    for token in tokens:
        if token.nesting == 1:
            mark = token.markup if token.tag != "a" and (not colour or _is_literal(token, last)) else ""
            opened.append((token, len(text), mark))
            text.append(mark)
        elif token.nesting == -1:
            opener, start, mark = opened.pop()
            text.append(mark).stylize(_STYLES[token.tag], start)
            if token.tag == "a":
                text.append(_target(opener, "href", text.plain[start:]))
        elif token.type == "image":
            text.append("[image: ").append(_drawn(token.children or (), colour)).append("]")
            text.append(_target(token, "src", ""))
        elif token.type == "code_inline":
            mark = "" if colour else token.markup
            text.append(styled(mark + token.content + mark, ACCENT))
        else:
            # The parser has decoded references such as &#x202e; by now.
            text.append(_BREAKS.get(token.type) or clean(token.content))
        last = token.content[-1:]
    return text


def _is_literal(token: Token, before: str) -> bool:
    """As in __init__.py and 2*3*4, which CommonMark reads as emphasis. Some terminals cannot strike text out."""
    return token.markup in ("__", "~~") or (before.isascii() and before.isalnum())


def _target(token: Token, key: str, label: str) -> Text:
    target, title = str(token.attrs.get(key, "")), token.attrs.get("title")
    parts = [target] * (target not in ("", label, f"mailto:{label}")) + [f'"{title}"'] * bool(title)
    return styled(f" ({' '.join(parts)})" if parts else "", FAINT)
