"""The syntax of a template: text with `{{key}}`, `{{key?}}` and `{{key|default:"text"}}` in it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pepe.protocol.errors import PepeError
from pepe.protocol.text import one_line

NONE_YET = "(none yet)"
BUILT_IN = ("input", "date", "run_id")
RENDERED_CHARACTERS = 2_000_000
LITERAL_BRACES = "Write {{'{{'}} for two braces that are only text."

# Possessive, and a quoted text ends where the next one could start, so the whole scan is linear.
_QUOTED = r""""(?>[^"\\]|\\.)*+"|'(?>[^'\\]|\\.)*+'"""
_FORM = re.compile(
    rf"""\{{\{{\s*+(?:
        (?P<literal>{_QUOTED})\s*+\}}\}}
        | (?P<key>[\w-]++)\s*+(?:(?P<optional>\?)|\|\s*+default\s*+:\s*+(?P<default>{_QUOTED}))?\s*+\}}\}}
        | (?P<broken>\w)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"""\\(["'\\])""")


class TemplateError(PepeError):
    """A template is wrong, or a value cannot go where the template puts it."""


@dataclass(frozen=True)
class Reference:
    """With no `fallback`, it is strict: the key must have a value."""

    key: str
    fallback: str | None = None

    def __str__(self) -> str:
        return "{{" + one_line(self.key, 80) + "}}"


Part = str | Reference


def parse(text: str, faults: list[str] | None = None) -> list[Part]:
    """Text and references in turn, with text, which may be empty, first and last. Raises unless given `faults`."""
    parts: list[Part] = []
    pending, position = [], 0
    for found in _FORM.finditer(text):
        if found["broken"]:
            start, closing, _ = text[found.start() : found.start() + 40].partition("}}")
            forms = '{{key}}, {{key?}} or {{key|default:"text"}}'
            fault = f"{start + closing!r} is none of {forms}. {LITERAL_BRACES}"
            if faults is None:
                raise TemplateError(fault)
            faults.append(fault)
            continue
        pending.append(text[position : found.start()])
        position = found.end()
        if found["literal"]:
            pending.append(_unquoted(found["literal"]))
            continue
        fallback = _unquoted(found["default"]) if found["default"] else NONE_YET if found["optional"] else None
        parts += ["".join(pending), Reference(found["key"], fallback)]
        pending = []
    return [*parts, "".join(pending) + text[position:]]


def references(parts: Iterable[Part]) -> list[Reference]:
    return [part for part in parts if isinstance(part, Reference)]


def _unquoted(quoted: str) -> str:
    return _ESCAPE.sub(r"\1", quoted[1:-1])


class Filling:
    """One rendering: it looks values up, notes which were `used`, and stops before the text grows past its bound."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._room = RENDERED_CHARACTERS
        self.used: set[str] = set()

    def value(self, part: Part) -> str:
        if isinstance(part, str):
            return part
        if part.key in self._values:
            self.used.add(part.key)
            return self._values[part.key]
        if part.fallback is None:
            raise TemplateError(f"{part} has no value yet. Write {{{{{part.key}?}}}} where it may have none.")
        return part.fallback

    def counted(self, text: str) -> str:
        self._room -= len(text)
        if self._room < 0:
            raise TemplateError(
                f"With its values put in, the text is over {RENDERED_CHARACTERS:,} characters. "
                "Save long text to a file, and pass the file's name."
            )
        return text

    def text(self, parts: Iterable[Part]) -> str:
        return "".join(self.counted(self.value(part)) for part in parts)
