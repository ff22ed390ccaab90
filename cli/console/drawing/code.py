"""Colouring code a line at a time, so that each line is final as soon as it has come."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from rich.text import Text

from pepe.cli.console.drawing.ink import ACCENT, BAD, FAINT, GOOD, STRONG, WARNING, clean, styled

_LONGEST_LEXED = 400
_SPANNING = ("Token.Literal.String", "Token.Comment.Multiline")
_STYLES = {
    "Token.Comment.Preproc": WARNING,
    "Token.Comment": FAINT,
    "Token.Keyword": WARNING,
    "Token.Operator.Word": WARNING,
    "Token.Literal.String": GOOD,
    "Token.Literal.Number": ACCENT,
    "Token.Name.Builtin": ACCENT,
    "Token.Name.Tag": ACCENT,
    "Token.Name.Function": STRONG,
    "Token.Name.Class": STRONG,
    "Token.Generic.Inserted": GOOD,
    "Token.Generic.Deleted": BAD,
    "Token.Generic.Subheading": ACCENT,
}


@dataclass(frozen=True)
class Highlighter:
    """`opened` is the line that began a string or a comment which has not ended."""

    language: str
    opened: str = ""

    def line(self, source: str) -> tuple[Text, "Highlighter"]:
        """The line, and the highlighter for the next."""
        source = clean(source)
        if len(source) > _LONGEST_LEXED or not self.language or (lexer := _lexer(self.language)) is None:
            return styled(source), self
        whole = f"{self.opened}{source}\n"
        tokens = [(str(kind), value) for _, kind, value in lexer.get_tokens_unprocessed(whole) if value]
        if "".join(value for _, value in tokens) != whole:
            return styled(source), self
        text = Text.assemble(*((value, _style(kind)) for kind, value in tokens))
        opened = (self.opened or whole) if tokens[-1][0].startswith(_SPANNING) else ""
        return text[len(self.opened) : len(whole) - 1], replace(self, opened=opened)


@lru_cache(64)
def _lexer(language: str) -> Any:
    from rich.syntax import Syntax

    return Syntax("", language).lexer


@lru_cache(512)
def _style(kind: str) -> str:
    return next((style for start, style in _STYLES.items() if kind.startswith(start)), "")
