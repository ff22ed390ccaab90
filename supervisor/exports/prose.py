"""Markdown from a model or a user, made unable to run, load or hide anything where it is shown."""

import html
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from pepe.protocol.text import printable

_IMAGE = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/]++={0,2}")
_WEB = r"(?i:https?://|mailto:)"
_LONGEST = 50_000
"""Longer texts are shown as they are: the parser is slower than linear on some."""
_DEEPEST = 18
"""The parser drops what is nested deeper than 20."""
_ACTIVE = re.compile(
    rf"(?P<inert>\\.|(?<!`)(?P<ticks>`{{1,3}})(?!`).{{1,300}}?(?<!`)(?P=ticks)(?!`)|<{_WEB}[^\s<>]*+>)"
    rf"|<(?=\S)|!\[|\]:|\]\((?!{_WEB})"
)


def is_safe_image(url: str) -> bool:
    """Pixels that are in the URL itself. SVG is left out, since it can hold a script."""
    return bool(_IMAGE.fullmatch(url))


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{printable(text).removesuffix(chr(10))}\n{fence}"


def escaped(text: str) -> str:
    """One line, with nothing in it that Markdown would read."""
    line = re.sub(r"[\\`*\[\]#|~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(printable(text).split()))
    return html.escape(line, quote=False)


def as_markdown(text: str) -> str:
    """As a quote, which ends whatever the text leaves open, and keeps its headings from passing for ours."""
    text = printable(text).strip("\n")
    if "<" not in text and "[" not in text:
        return _quoted(text)
    if len(text) <= _LONGEST:
        lines = _quoted(text).split("\n")
        blocks = (token.map for token in _reader(True).parse("\n".join(lines)) if token.type in ("fence", "code_block"))
        code = {at for span in blocks if span for at in range(*span)}
        tamed = "\n".join(line if at in code else _ACTIVE.sub(_inert, line) for at, line in enumerate(lines))
        # A viewer may know tables or not, and they change where code ends.
        if all(_is_inert(tamed, tables) for tables in {True, "|" not in text}):
            return tamed
    return _quoted(fenced(text))


def as_html(text: str) -> str:
    text = printable(text)
    if len(text) > _LONGEST or _too_deep(tokens := _writer().parse(text)):
        return f'<div class="plain">{html.escape(text)}</div>'
    for token in _flat(tokens):
        if token.type == "link_open":
            link = str(token.attrs["href"])
            token.attrs = {"href": link, "rel": "noopener noreferrer nofollow"} if re.match(_WEB, link) else {}
        elif style := token.attrs.pop("style", None):  # a table's alignment, which the page's policy would block
            token.attrs["class"] = str(style).removeprefix("text-align:")
    rendered: str = _writer().renderer.render(tokens, _writer().options, {})
    return rendered


def _quoted(text: str) -> str:
    # A tab would be measured from the quote's mark.
    lines = (re.sub(r"^\t+", lambda tabs: "    " * len(tabs[0]), line) for line in text.split("\n"))
    return "\n".join(f"> {line}" if line else ">" for line in lines)


def _inert(found: re.Match[str]) -> str:
    return found["inert"] or ("&lt;" if found[0] == "<" else f"{found[0][0]}\\{found[0][1]}")


def _is_inert(markdown: str, tables: bool) -> bool:
    found: dict[str, Any] = {}
    tokens = _reader(tables).parse(markdown, found)
    if found.get("references") or _too_deep(tokens):
        return False
    return not any(
        token.type in ("html_block", "html_inline", "image")
        or (token.type == "link_open" and not re.match(_WEB, str(token.attrs["href"])))
        for token in _flat(tokens)
    )


def _too_deep(tokens: Sequence[Token]) -> bool:
    return any(token.level > _DEEPEST for token in tokens)


def _flat(tokens: Sequence[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from token.children or ()


class _Trusting(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True


class _Wary(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(re.match(_WEB, url)) or is_safe_image(url)


@cache
def _reader(tables: bool) -> MarkdownIt:
    """It reads as the least careful viewer would."""
    return _Trusting("commonmark").enable(["table"] if tables else [])


@cache
def _writer() -> MarkdownIt:
    # A link's definition would vanish from the page.
    writer = (
        _Wary("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("reference")
    )
    writer.add_render_rule("image", _image)
    return writer


def _image(renderer: object, tokens: Sequence[Token], at: int, *_: object) -> str:
    url, alt = str(tokens[at].attrs["src"]), tokens[at].content
    if is_safe_image(url):
        return f'<img src="{url}" alt="{html.escape(alt)}">'
    return html.escape(f"![{alt}]({url})")
