"""A web page as Markdown-like text: headings, lists, links, code and tables stay, and what is not shown goes."""

import re
from collections.abc import Callable
from urllib.parse import urljoin

from pepe.supervisor.web.markup import Tag, TooComplex, attribute, tokens

MARKUP_ITEMS = 500_000
TEXT_CHARACTERS = 2_000_000

_URL_CHARACTERS = 2000
_DEEPEST_INDENT = 8
_WIDEST_CELL = 20
_DROPPED = {"script", "style", "template", "svg", "canvas", "iframe", "object", "select", "datalist", "textarea", "nav"}
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
# Their end tags can be left out, so where a hidden one ends is not known without building the tree.
_UNCLOSED = {"html", "head", "body", "p", "li", "dt", "dd", "tr", "td", "th", "thead", "tbody", "tfoot", "option"}
_PARAGRAPHS = {
    "p",
    "blockquote",
    "dl",
    "figure",
    "section",
    "article",
    "main",
    "header",
    "footer",
    "aside",
    "form",
    "details",
    "hr",
}
_LINES = {"div", "dt", "dd", "figcaption", "summary", "address", "caption", "legend", "fieldset", "center"}
_HIDING_STYLE = re.compile(r"display\s{0,9}:\s{0,9}none", re.IGNORECASE)
_LANGUAGE = re.compile(r"\blang(?:uage)?-([\w+#-]{1,30})")


def readable(page: str, url: str) -> str:
    """`url` is the page's own, against which its links are made absolute."""
    writer = _Writer(url)
    try:
        for token in tokens(page, MARKUP_ITEMS):
            writer.take(token)
            if writer.size > TEXT_CHARACTERS:
                raise TooComplex
    except TooComplex:
        return f"{writer.finish()[:TEXT_CHARACTERS]}\n\n[The page is too long; the rest is left out.]".lstrip()
    return writer.finish()


def _hidden(tag: Tag) -> bool:
    if tag.name in _DROPPED:
        return True
    if not tag.attributes or tag.name in _UNCLOSED:
        return False
    # These wait to be shown: a tab that is not the open one, and a part of the page that React streams.
    if tag.attributes.get("role") == "tabpanel" or tag.attributes.get("id", "").startswith("S:"):
        return False
    hidden = tag.attributes.get("hidden", "until-found") != "until-found"
    return hidden or _HIDING_STYLE.search(tag.attributes.get("style", "")) is not None


class _Writer:
    """Breaks, spaces and opening marks wait for the next word, so an element without text leaves nothing behind."""

    def __init__(self, url: str) -> None:
        self.size = 0
        self._base = url[:_URL_CHARACTERS]
        self._parts: list[str] = []
        self._breaks = 0
        self._space = False
        self._line_mark = ""
        self._opening = ""
        self._dropping = ""
        self._drop_depth = 0
        self._lists: list[int | None] = []
        """For each open list its next number, or None for bullets."""
        self._link = ""
        self._in_code = False
        self._pre: list[str] | None = None
        self._language = ""
        self._cells = 0
        self._cells_ended = 0
        self._bars_due = 0
        self._row_written = False
        self._header_due = False

    def take(self, token: Tag | str) -> None:
        if isinstance(token, str):
            if not self._dropping:
                self._text(token)
        elif self._dropping:
            self._drop(token)
        elif not token.closing and _hidden(token):
            if not token.empty and token.name not in _VOID:
                self._dropping, self._drop_depth = token.name, 1
        elif self._pre is not None:
            self._inside_pre(token)
        elif handler := _HANDLERS.get(token.name):
            handler(self, token)
        elif token.name in _PARAGRAPHS or token.name in _LINES:
            self._break(2 if token.name in _PARAGRAPHS and not self._lists else 1)

    def finish(self) -> str:
        self._end_pre()
        self._end_link()
        self._end_row()
        return "".join(self._parts)

    def _drop(self, tag: Tag) -> None:
        if tag.name == self._dropping and not tag.empty:
            self._drop_depth += -1 if tag.closing else 1
        # An element that was never closed must not take the whole page with it.
        if self._drop_depth == 0 or (self._dropping == "nav" and tag.name == "main"):
            self._dropping = ""

    def _append(self, text: str) -> None:
        self._parts.append(text)
        self.size += len(text)

    def _text(self, text: str) -> None:
        if self._pre is not None:
            self._pre.append(text)
        elif words := " ".join(text.split()):
            self._space |= text[0].isspace()
            self._word(words.replace("|", "\\|") if self._cells else words)
            self._space = text[-1].isspace()
        elif text:
            self._space = True

    def _word(self, text: str) -> None:
        if self._breaks or not self._parts:
            depth = len(self._lists) - bool(self._line_mark)
            indent = "  " * min(max(depth, 0), _DEEPEST_INDENT)
            self._append(("\n" * self._breaks + indent if self._parts else "") + self._line_mark)
        elif self._space:
            self._append(" ")
        if self._cells:
            self._append("| " * (self._bars_due + (not self._row_written)))
            self._bars_due, self._row_written = 0, True
        self._append(self._opening + text)
        self._breaks, self._space, self._line_mark, self._opening = 0, False, "", ""

    def _break(self, count: int) -> None:
        if self._cells:
            self._space = True
        else:
            self._breaks = max(self._breaks, count)

    def _close_mark(self, opening: str, closing: str) -> None:
        if opening in self._opening:
            self._opening = self._opening.replace(opening, "")
        else:
            self._append(closing)

    def _absolute(self, reference: str) -> str:
        if not reference or reference.startswith("#") or len(reference) > _URL_CHARACTERS:
            return ""
        try:
            url = urljoin(self._base, reference)
        except ValueError:
            return ""
        return url.replace(" ", "%20") if url.lower().startswith(("http:", "https:", "mailto:", "tel:")) else ""

    def _on_base(self, tag: Tag) -> None:
        self._base = self._absolute(attribute(tag, "href"))[:_URL_CHARACTERS] or self._base

    def _on_br(self, tag: Tag) -> None:
        self._break(min(self._breaks + 1, 2))

    def _on_heading(self, tag: Tag) -> None:
        # A heading or a list in a cell means that the table is only there for layout.
        self._end_row()
        self._break(2)
        mark = "Title: " if tag.name == "title" else "#" * int(tag.name[1]) + " "
        self._line_mark = "" if tag.closing else mark

    def _on_list(self, tag: Tag) -> None:
        self._end_row()
        if tag.closing:
            del self._lists[-1:]
            self._line_mark = ""
        self._break(1 if self._lists else 2)
        if not tag.closing:
            start = tag.attributes.get("start", "")
            self._lists.append((int(start[:9]) if start.isdecimal() else 1) if tag.name == "ol" else None)

    def _on_item(self, tag: Tag) -> None:
        self._break(1)
        if tag.closing:
            self._line_mark = ""
        elif self._lists and (number := self._lists[-1]) is not None:
            self._line_mark, self._lists[-1] = f"{number}. ", number + 1
        else:
            self._line_mark = "- "

    def _on_link(self, tag: Tag) -> None:
        self._end_link()
        if not tag.closing and (url := self._absolute(attribute(tag, "href"))):
            self._link = url
            self._opening += "["

    def _end_link(self) -> None:
        if self._link:
            self._close_mark("[", f"]({self._link})")
        self._link = ""

    def _on_image(self, tag: Tag) -> None:
        if description := attribute(tag, "alt"):
            self._text(f"(image: {description})")

    def _on_code(self, tag: Tag) -> None:
        if tag.closing and self._in_code:
            self._close_mark("`", "`")
        elif not tag.closing and not self._in_code:
            self._opening += "`"
        self._in_code = not tag.closing

    def _on_sup(self, tag: Tag) -> None:
        # Without a mark, ten to the sixth would read as 106.
        self._opening = self._opening.replace("^", "") + ("" if tag.closing else "^")

    def _on_pre(self, tag: Tag) -> None:
        if not tag.closing:
            self._pre, self._language = [], ""
            self._inside_pre(tag)

    def _inside_pre(self, tag: Tag) -> None:
        if tag.name == "pre" and tag.closing:
            self._end_pre()
        elif tag.name == "br" or (tag.name == "div" and tag.closing and self._pre and self._pre[-1][-1:] != "\n"):
            self._text("\n")
        elif tag.name in ("pre", "code") and (named := _LANGUAGE.search(tag.attributes.get("class", ""))):
            self._language = named[1]

    def _end_pre(self) -> None:
        code, self._pre = "".join(self._pre or ()).replace("\r\n", "\n").lstrip("\n").rstrip(), None
        if code:
            fence = "`" * max(3, max(map(len, re.findall("`+", code)), default=0) + 1)
            self._end_row()
            self._break(2)
            self._word(f"{fence}{self._language}\n{code}\n{fence}")
            self._break(2)

    def _on_table(self, tag: Tag) -> None:
        self._end_row()
        self._break(2)
        self._header_due = not tag.closing

    def _on_row(self, tag: Tag) -> None:
        self._end_row()
        self._break(1)

    def _on_cell(self, tag: Tag) -> None:
        if not tag.closing:
            self._break(1)
            self._end_cell()
            span = tag.attributes.get("colspan", "")
            self._cells += min(max(int(span[:3]), 1), _WIDEST_CELL) if span.isdecimal() else 1

    def _end_cell(self) -> None:
        self._bars_due += self._cells - self._cells_ended
        self._cells_ended = self._cells

    def _end_row(self) -> None:
        if self._row_written:
            self._end_cell()
            self._append(" |" * self._bars_due)
            if self._header_due and self._cells > 1:
                self._append("\n|" + " --- |" * self._cells)
            self._header_due, self._breaks = False, 1
        self._cells = self._cells_ended = self._bars_due = 0
        self._row_written = False


_HANDLERS: dict[str, Callable[[_Writer, Tag], None]] = {
    **dict.fromkeys(("title", "h1", "h2", "h3", "h4", "h5", "h6"), _Writer._on_heading),
    **dict.fromkeys(("ul", "ol", "menu"), _Writer._on_list),
    **dict.fromkeys(("code", "kbd", "samp", "tt"), _Writer._on_code),
    **dict.fromkeys(("td", "th"), _Writer._on_cell),
    "a": _Writer._on_link,
    "base": _Writer._on_base,
    "br": _Writer._on_br,
    "img": _Writer._on_image,
    "li": _Writer._on_item,
    "pre": _Writer._on_pre,
    "sup": _Writer._on_sup,
    "table": _Writer._on_table,
    "tr": _Writer._on_row,
}
