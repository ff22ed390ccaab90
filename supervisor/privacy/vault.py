"""Which token stands for which value."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pepe.protocol.messages import Message
from pepe.supervisor.privacy.known import Known
from pepe.supervisor.privacy.texts import texts_of


@dataclass(frozen=True)
class Value:
    """`text` is what its token turns back into. `key` is the same for all of its spellings.

    `digits`, if any, are those by which it is known again, whatever stands between them.
    """

    label: str
    text: str
    key: str
    digits: str = ""


class Vault:
    """That of one session. Masking runs in threads, which hold `lock`; looking a token up needs none."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.values: dict[str, Value] = {}
        self.counts: dict[str, int] = {}
        self.reserved: set[str] = set()
        """Tokens that a model wrote though they stood for nothing. They never will."""
        self.spellings, self.numbers = Known(), Known()
        self.masked: dict[tuple[str, str], str] = {}
        """By its kind, what each text became under `masked_under`, so that none is scanned twice."""
        self.masked_under: object = None
        self.masked_characters = 0
        self.cleaned: dict[tuple[str, ...], dict[str, str]] = {}
        """By the plugin hooks that redact, what each text became under them, so that they are given none twice."""
        self._tokens: dict[tuple[str, str], str] = {}
        self._learned: list[tuple[str, Value | None]] = []

    @property
    def size(self) -> int:
        """How many tokens it has given out or reserved."""
        return len(self._learned)

    def reserve(self, tokens: Iterable[str]) -> None:
        for token in tokens:
            if token not in self.reserved and token not in self.values:
                self.reserved.add(token)
                self._learned.append((token, None))

    def token_for(self, value: Value) -> str:
        if (token := self._tokens.get((value.label, value.key))) is None:
            while token is None or token in self.reserved or token in self.values:
                self.counts[value.label] = self.counts.get(value.label, 0) + 1
                token = f"[{value.label}_{self.counts[value.label]}]"
            self._keep(token, value)
        return token

    def vouch(self, hooks: tuple[str, ...], messages: Sequence[Message]) -> None:
        """These need not pass those hooks again."""
        known = self.cleaned.setdefault(hooks, {})
        known.update((text, text) for message in messages for _, text in texts_of(message) if text not in known)

    def passed(self, message: Message) -> list[list[str]]:
        """Each list of hooks that has nothing more to do to it."""
        return [
            list(hooks)
            for hooks, known in sorted(self.cleaned.items())
            if hooks and all(known.get(text) == text for _, text in texts_of(message))
        ]

    def to_json(self, start: int = 0, end: int | None = None) -> dict[str, Any]:
        """What it learned between two of its sizes. That has the real values, so is as private as the conversation."""
        learned = self._learned[start:end]
        values = {token: dict(vars(value)) for token, value in learned if value}
        return {"values": values, "reserved": sorted(token for token, value in learned if not value)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Vault":
        vault = cls()
        vault.reserve(stored["reserved"])
        for token, fields in stored["values"].items():
            vault._keep(token, value := Value(**fields))
            vault.counts[value.label] = vault.counts.get(value.label, 0) + 1
        return vault

    def _keep(self, token: str, value: Value) -> None:
        self.values[token] = value
        self._learned.append((token, value))
        self._tokens[value.label, value.key] = token
        if value.digits:
            self.numbers.add(value.digits, token)
        elif value.label != CUT:
            self.spellings.add(lowered(value.text), token)


CUT = "CUT"
"""The label of what lies beside a cut in a text, and so may be a part of a value."""


def lowered(text: str) -> str:
    """In lower case and as long as before, which the dotted capital I alone would not be."""
    return text.replace("\u0130", "i").lower()
