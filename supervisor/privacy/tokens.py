"""Tokens in text: telling ours from those that came from outside, and putting values back, in a stream too."""

import re
from collections.abc import Callable
from typing import Any

LITERAL = "LITERAL_"
"""Put into what looks like a token in outside text, and taken out of what the model writes."""
TOKEN = re.compile(r"\[(?P<literal>(?:LITERAL_){0,8})(?P<label>[A-Z0-9_]{1,64})_[0-9]{1,9}\]")

_LONGEST = 140
_UNFINISHED = re.compile(r"\[(?:[A-Z][A-Z0-9_]*)?")


class Restorer:
    """Holds back only what may be the start of a token."""

    def __init__(self, restore: Callable[[str], str]) -> None:
        self._restore = restore
        self._held = ""

    def feed(self, piece: str) -> str:
        text = self._held + piece
        start = text.rfind("[", -_LONGEST)
        if start < 0 or not _UNFINISHED.fullmatch(text, start):
            start = len(text)
        self._held = text[start:]
        return self._restore(text[:start])

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A JSON value with all its strings changed, keys too."""
    if isinstance(value, dict):
        return {change(key): each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
