"""Swapping the values in a text for their tokens, and back."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import regex

from pepe.supervisor.privacy import detectors
from pepe.supervisor.privacy.folding import Folded
from pepe.supervisor.privacy.settings import Settings
from pepe.supervisor.privacy.shapes import Detector, digits_of
from pepe.supervisor.privacy.texts import Kind, Text
from pepe.supervisor.privacy.tokens import LITERAL, TOKEN
from pepe.supervisor.privacy.vault import Value, Vault, lowered

_REMEMBERED_CHARACTERS = 32_000_000
# A shorter value is known again only as a whole word: "Al" is no part of "also".
_UNMISTAKABLE = 8
_NUMBER = regex.compile(r"[0-9](?:[ ()./-]{0,3}+[0-9]){7,}+")
_JSON_ATOM = re.compile(r'"(?>[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+', re.DOTALL)

Span = tuple[int, int, str]


class Redactor:
    def __init__(self, settings: Settings, vault: Vault) -> None:
        self.settings = settings
        self.vault = vault
        self._labels = detectors.labels(settings.packs) | {entry.label for entry in settings.custom}
        self._fixed = {entry.label: entry.replace for entry in settings.custom if entry.replace is not None}

    @cached_property
    def _detectors(self) -> list[Detector]:
        return detectors.of_packs(self.settings.packs)

    def mask(self, texts: Sequence[Text]) -> list[str]:
        """A value that is found in one of the texts is masked in all of them. This blocks."""
        vault = self.vault
        with vault.lock:
            if vault.masked_under != self.settings or vault.masked_characters > _REMEMBERED_CHARACTERS:
                vault.masked, vault.masked_under, vault.masked_characters = {}, self.settings, 0
            new = [item for item in dict.fromkeys(texts) if item not in vault.masked]
            for kind, text in new:
                if kind is not Kind.OUTSIDE:
                    self.reserve(text)
            scanned = [self._detect(text) for _, text in new]
            for (kind, text), (folded, spans) in zip(new, scanned, strict=True):
                masked = self._arguments(text) if kind is Kind.ARGUMENTS else None
                vault.masked[kind, text] = masked or self._replace(text, folded, spans, kind)
                vault.masked_characters += len(text)
            return [vault.masked[item] for item in texts]

    def reserve(self, text: str) -> None:
        """A token that a model made up, or had from another session, must not come to stand for something."""
        self.vault.reserve(found[0] for found in self._tokens(text))

    def has_tokens(self, text: str) -> bool:
        return any(found["literal"] or found[0] in self.vault.values for found in self._tokens(text))

    def quote(self, text: str) -> str:
        """Outside text, in which nothing can be taken for a token of ours."""
        return TOKEN.sub(lambda found: _quoted(found) if self._could_be_ours(found) else found[0], text)

    def restore(self, text: str, *, values: bool) -> str:
        """Undoes `quote`, and with `values` the masking too."""

        def restored(found: re.Match[str]) -> str:
            if found["literal"] and self._could_be_ours(found):
                return found[0].replace(LITERAL, "", 1)
            value = self.vault.values.get(found[0]) if values else None
            return value.text if value and value.label not in self._fixed else found[0]

        return TOKEN.sub(restored, text)

    def _could_be_ours(self, found: re.Match[str]) -> bool:
        return found["label"] in self._labels or found["label"] in self.vault.counts

    def _tokens(self, text: str) -> Iterator[re.Match[str]]:
        return filter(self._could_be_ours, TOKEN.finditer(text))

    def _detect(self, text: str) -> tuple[Folded, list[Span]]:
        folded = Folded(text)
        found: list[tuple[int, int, Value]] = []
        for entry in self.settings.custom if folded.text != text else ():
            found += [(item.start, item.end, item.value) for item in detectors.custom(entry, text)]
        plain = [item for entry in self.settings.custom for item in detectors.custom(entry, folded.text)]
        plain += [item for detector in (*self._detectors, detectors.cuts) for item in detector(folded.text)]
        found += [(folded.origin(item.start), folded.origin(item.end), item.value) for item in plain]
        spans, covered = [], 0
        tokens = [(*token.span(), None) for token in self._tokens(text)]
        for start, end, value in sorted([*tokens, *found], key=lambda item: (item[0], -item[1])):
            if end > covered and value:
                spans.append((start, end, self.vault.token_for(value)))
            covered = max(covered, end)
        return folded, spans

    def _known(self, text: str) -> Iterator[Span]:
        """Values that were found before, here perhaps without the form or the word that gave them away."""
        for start, end, token in self.vault.spellings.within(lowered(text)):
            if end - start >= _UNMISTAKABLE or not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
                yield start, end, token
        for run in _NUMBER.finditer(text) if self.vault.numbers.tokens else ():
            if hits := list(self.vault.numbers.within(digits_of(run[0]))):
                places = [at for at, character in enumerate(run[0], run.start()) if character.isdigit()]
                yield from ((places[start], places[end - 1] + 1, token) for start, end, token in hits)

    def _replace(self, text: str, folded: Folded, detected: list[Span], kind: Kind) -> str:
        tokens = [(*found.span(), _quoted(found) if kind is Kind.OUTSIDE else found[0]) for found in self._tokens(text)]
        known = [(folded.origin(start), folded.origin(end), token) for start, end, token in self._known(folded.text)]
        values = [(start, end, self._shown(token)) for start, end, token in (*detected, *known)]
        pieces, done = [], 0
        for start, end, shown in sorted([*tokens, *values], key=lambda span: (span[0], -span[1])):
            # Of two that overlap, both are hidden.
            if end > done:
                pieces += [text[done:start], shown]
                done = end
        return "".join([*pieces, text[done:]]) if pieces else text

    def _shown(self, token: str) -> str:
        return self._fixed.get(self.vault.values[token].label, token)

    def _arguments(self, text: str) -> str | None:
        """JSON stays JSON, and keeps the bytes of all that is not masked. None if it is not JSON."""

        def masked(atom: re.Match[str]) -> str:
            plain: Any = json.loads(atom[0]) if atom[0].startswith('"') else atom[0]
            hidden = self._replace(plain, *self._detect(plain), Kind.OURS)
            return atom[0] if hidden == plain else json.dumps(hidden, ensure_ascii=False)

        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return None
        return _JSON_ATOM.sub(masked, text)


def _quoted(token: re.Match[str]) -> str:
    return f"[{LITERAL}{token[0][1:]}"
