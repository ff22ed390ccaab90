"""Times as people write them, such as 500ms or 3s."""

import re

from pepe.protocol.errors import UsageError

_MS_PER_UNIT = {"h": 3_600_000, "m": 60_000, "min": 60_000, "s": 1000, "ms": 1}


def milliseconds(text: str) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*(ms|s|m|min|h)", text.strip().lower())
    ms = round(float(found[1]) * _MS_PER_UNIT[found[2]]) if found else 0
    if not 0 < ms <= 24 * _MS_PER_UNIT["h"]:
        raise UsageError(f"{text!r} is not a time from 1ms to 24h. Write a number and its unit: 500ms, 3s, 5m or 1h.")
    return ms


def time_text(ms: int) -> str:
    """The reverse of `milliseconds`."""
    return next(f"{ms // size}{unit}" for unit, size in _MS_PER_UNIT.items() if ms % size == 0)
