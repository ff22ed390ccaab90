"""Finding many exact strings in a text, at a cost that does not grow with their number."""

from collections.abc import Iterator
from dataclasses import dataclass, field

_HEAD = 4


@dataclass
class Known:
    """`tokens` has the token of each string. `_lengths` has, by their first characters, how long the strings are."""

    tokens: dict[str, str] = field(default_factory=dict)
    _lengths: dict[str, list[int]] = field(default_factory=dict)
    _head_sizes: list[int] = field(default_factory=list)

    def add(self, string: str, token: str) -> None:
        self.tokens.setdefault(string, token)
        head = string[:_HEAD]
        self._lengths[head] = sorted({len(string), *self._lengths.get(head, ())}, reverse=True)
        self._head_sizes = sorted({len(head), *self._head_sizes})

    def within(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start, end and token of each occurrence."""
        lengths = self._lengths
        for size in self._head_sizes:
            for start in range(len(text) - size + 1):
                for length in lengths.get(text[start : start + size], ()):
                    if start + length <= len(text) and (token := self.tokens.get(text[start : start + length])):
                        yield start, start + length, token
                        break
