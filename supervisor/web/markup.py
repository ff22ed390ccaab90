"""HTML as tags and text, in time linear in its length. In many Pythons `html.parser` is quadratic on bad input."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass

_OPENING = re.compile(r"<(?:(/?)([a-zA-Z][^\s/>]*)|!--|[!?/])")
# It matches at any position, and takes an unclosed quote to the end, so no text is scanned twice.
_ATTRIBUTE = re.compile(r"""[\s/]*(?:>|\Z|([^\s/>][^\s/>=]*)(?:\s*=\s*(?:"([^"]*)"?|'([^']*)'?|([^\s>]*)))?)""")
_COMMENT_END = re.compile(r"--!?>")
_TAG_END = re.compile(">")
# Inside these, `<` opens no tag.
_RAW_END = {
    name: re.compile(rf"</{name}(?=[\s/>])", re.IGNORECASE)
    for name in ("script", "style", "textarea", "title", "iframe", "noembed", "noframes")
}
# `html.unescape` raises on a number of thousands of digits.
_ENDLESS_NUMBER = re.compile(r"&#(?:[0-9]{20,}|[xX][0-9a-fA-F]{20,});?")


class TooComplex(Exception):
    """The page has more tags and attributes than were allowed."""


@dataclass(frozen=True, slots=True)
class Tag:
    name: str
    attributes: dict[str, str]
    closing: bool
    empty: bool
    """Written as `<name/>`."""


def tokens(page: str, limit: int) -> Iterator[Tag | str]:
    """Raises TooComplex after `limit` tags, attributes and comments."""
    budget = iter(range(limit))
    at = 0
    while opening := _OPENING.search(page, at):
        if opening.start() > at:
            yield _unescape(page[at : opening.start()])
        if opening[2] is None:
            _spend(budget)
            end = (_COMMENT_END if opening[0] == "<!--" else _TAG_END).search(page, opening.start() + 2)
            at = end.end() if end else len(page)
            continue
        tag, at = _tag(page, opening, budget)
        yield tag
        if tag.name in _RAW_END and not (tag.closing or tag.empty):
            end = _RAW_END[tag.name].search(page, at)
            start, at = at, end.start() if end else len(page)
            if tag.name == "title":
                yield _unescape(page[start:at])
    yield _unescape(page[at:])


def _tag(page: str, opening: re.Match[str], budget: Iterator[int]) -> tuple[Tag, int]:
    attributes: dict[str, str] = {}
    for found in _ATTRIBUTE.finditer(page, opening.end()):
        _spend(budget)
        if found[1] is None:
            break
        attributes.setdefault(found[1].lower(), found[2] or found[3] or found[4] or "")
    return Tag(opening[2].lower(), attributes, bool(opening[1]), found[0].endswith("/>")), found.end()


def _spend(budget: Iterator[int]) -> None:
    if next(budget, None) is None:
        raise TooComplex


def attribute(tag: Tag, name: str) -> str:
    # Only references that end with `;`: in a link, `&copy=1` is a parameter.
    value = tag.attributes.get(name, "")
    return re.sub(r"&#?\w{1,32};", lambda found: _unescape(found[0]), value).strip() if "&" in value else value.strip()


def _unescape(text: str) -> str:
    return html.unescape(_ENDLESS_NUMBER.sub("\ufffd", text)) if "&" in text else text
