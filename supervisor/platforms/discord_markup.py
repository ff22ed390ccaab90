"""Styled text in Discord's Markdown, which is the only form that its messages have."""

import re

from pepe.supervisor.platforms.styled import Style, Styled

_MARKS = {Style.STRIKE: "~~", Style.BOLD: "**", Style.ITALIC: "*"}
_SPECIAL = re.compile(r"[\\*_~`|<>\[\]#@]|:(?=/|[\w+-]{1,60}:)|(?<!\S)[-+]|(?<=\d)\.(?!\S)")
_URL = re.compile(r"(https?://(?:[\w.~%/?#=&+:@,;!$'-]|\(\w*\))*(?:[\w/=#-]|\(\w*\)))", re.ASCII)
# Two marks side by side would be read as a third.
_APART = "\u200b"


def written(styled: Styled, *, links: bool = True) -> str:
    """Marks never enclose code or a URL: nothing can be escaped in those, so their text could end the mark."""
    parts: list[str] = []

    def add(part: str) -> None:
        if part:
            parts.append(_APART + part if parts and parts[-1][-1] == part[0] and part[0] in "*~`" else part)

    for text, over in styled.runs():
        styles = {span.style: span for span in over}
        if block := styles.get(Style.BLOCK):
            code = re.sub("`{3,}", lambda fence: _APART.join(fence[0]), text)
            add(f"```{block.language}\n{code}\n```")
            continue
        marks = "".join(mark for style, mark in _MARKS.items() if style in styles)
        for number, line in enumerate(text.split("\n")):
            add("\n" if number else "")
            if Style.QUOTE in styles and (not parts or parts[-1] == "\n") and line:
                add("> ")
            if Style.CODE in styles and line.strip() and "`" not in line:
                add(f"`{line}`")
                continue
            for at, stretch in enumerate(_URL.split(line) if links else [line]):
                add(f"<{stretch}>" if at % 2 else _marked(stretch, marks))
    return "".join(parts)


def _marked(text: str, marks: str) -> str:
    escaped = _SPECIAL.sub(r"\\\g<0>", text)
    if not (marks and (core := escaped.strip())):
        return escaped
    before, _, after = escaped.partition(core)
    return f"{before}{marks}{core}{_APART * core.endswith('~')}{marks[::-1]}{after}"
