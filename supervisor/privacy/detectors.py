"""The detectors that some settings ask for."""

from collections.abc import Iterator, Sequence
from functools import partial

import regex

from pepe.protocol.hooks import PII_REDACT
from pepe.supervisor.config.schema import PatternEntry
from pepe.supervisor.privacy import international, national_ids, phones
from pepe.supervisor.privacy.errors import RedactionFailed
from pepe.supervisor.privacy.shapes import Detector, Found
from pepe.supervisor.privacy.vault import CUT, Value

PATTERN_SECONDS = 2.0
"""For a custom pattern on one text, and as much again for each million characters."""

_INTERNATIONAL = (international.emails, international.ibans, international.cards, phones.international)
_REGIONS = {"uk": "GB"}
# Where Pepe has shortened a text: a tool's result, a command's output, or a message that is to be summarised.
_CUT = regex.compile(r"\n\[… [0-9]+ (?:characters|bytes) left out …\]\n")
_BESIDE_A_CUT = 100
_ELLIPSIS = regex.compile("…")
_UNFINISHED = regex.compile(r"(?r)(?:[\w.%+-]{1,64}@[\w.-]{1,64}|(?:[0-9][ ./-]?){6,30})$")


def of_packs(packs: Sequence[str]) -> list[Detector]:
    """Of two that find the very same characters, the earlier one names them."""
    countries = [pack for pack in packs if pack != "intl"]
    regions = [_REGIONS.get(pack, pack.upper()) for pack in countries]
    return [
        *(_INTERNATIONAL if "intl" in packs else ()),
        *(detector for pack in countries for detector in national_ids.BY_PACK[pack]),
        *([phones.international] if countries and "intl" not in packs else ()),
        *([partial(phones.national, regions)] if countries else ()),
    ]


def labels(packs: Sequence[str]) -> set[str]:
    ids = (detector.label for pack in packs for detector in national_ids.BY_PACK.get(pack, ()))
    return {"EMAIL", "PHONE", "CARD", "IBAN", CUT, *ids}


def custom(entry: PatternEntry, text: str) -> list[Found]:
    try:
        matches = list(regex.finditer(entry.pattern, text, timeout=PATTERN_SECONDS * (1 + len(text) / 1e6)))
    except (TimeoutError, MemoryError):
        raise RedactionFailed(
            f"The pattern {entry.name!r} of {PII_REDACT} took too long on a text, so that was not sent. "
            f"Simplify it with `pepe privacy set --pattern {entry.name}=REGEX`."
        ) from None
    return [Found(*found.span(), Value(entry.label, found[0], found[0])) for found in matches if found[0].strip()]


def cuts(text: str) -> Iterator[Found]:
    """Half of a value fits no pattern and passes no checksum, so all that could be one is hidden."""
    for cut in _CUT.finditer(text):
        before = text[max(cut.start() - _BESIDE_A_CUT, 0) : cut.start()].rpartition("\n")[2]
        after = text[cut.end() : cut.end() + _BESIDE_A_CUT].partition("\n")[0]
        for start, piece in ((cut.start() - len(before), before), (cut.end(), after)):
            if piece.strip():
                yield Found(start, start + len(piece), Value(CUT, piece, piece))
    for mark in _ELLIPSIS.finditer(text):
        if piece_found := _UNFINISHED.match(text, max(mark.start() - _BESIDE_A_CUT, 0), mark.start()):
            yield Found(*piece_found.span(), Value(CUT, piece_found[0], piece_found[0]))
