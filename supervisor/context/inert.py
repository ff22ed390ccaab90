"""A client's text, made safe to store and to show to a model."""

import re
from collections.abc import Iterator

from pepe.protocol.text import well_formed

_STRETCH = 65_536
_OUR_TAG = re.compile(r"<(?=\s*+/?\s*+(?:untrusted|system-reminder))", re.IGNORECASE)


def inert(text: str) -> str:
    """It can be stored, and cannot pass for a note of the runtime's."""
    # In pieces, since a pattern holds up every thread for as long as one search takes.
    text = "".join(well_formed(text[at : at + _STRETCH]) for at in range(0, len(text), _STRETCH))
    return "".join(_OUR_TAG.sub("&lt;", stretch) for stretch in _stretches(text))


def _stretches(text: str) -> Iterator[str]:
    """Cut before a `<`, so that no tag is."""
    start = 0
    while (end := text.find("<", start + _STRETCH)) > 0:
        yield text[start:end]
        start = end
    yield text[start:]
