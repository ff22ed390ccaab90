"""Reading what a platform has sent, where any field may be missing or of another type."""

import hmac
import json
import re
import time
from typing import Any

from pepe.protocol.text import well_formed
from pepe.supervisor.platforms.errors import Malformed, Unverified

SKEW_SECONDS = 300


class Payload:
    """A JSON value. Looking up what is absent gives an empty one; a value of the wrong type raises Malformed."""

    def __init__(self, value: Any, path: str = "") -> None:
        self.value = value
        self._path = path

    @classmethod
    def of(cls, body: bytes | str) -> "Payload":
        try:
            value = json.loads(body)
        except (ValueError, RecursionError):
            raise Malformed("The body is not JSON.") from None
        if not isinstance(value, dict):
            raise Malformed("The body is not a JSON object.")
        return cls(value)

    @classmethod
    def lenient(cls, body: bytes) -> "Payload":
        """For an answer to our own call, which a proxy may have replaced with a page."""
        try:
            return cls.of(body)
        except Malformed:
            return cls({})

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "Payload":
        return Payload(self._typed(dict, "an object", {}).get(key), f"{self._path}.{key}".lstrip("."))

    @property
    def items(self) -> list["Payload"]:
        return [Payload(item, f"{self._path}[{at}]") for at, item in enumerate(self._typed(list, "a list", []))]

    @property
    def text(self) -> str:
        return well_formed(self._typed(str, "a string", ""))

    @property
    def number(self) -> float | None:
        found: float | None = self._typed(int | float, "a number", None)
        return found

    @property
    def id(self) -> str:
        """One that must be there, as a string or a whole number."""
        found = str(self._typed(str | int, "an id", ""))
        if not (0 < len(found) <= 400 and found.isprintable()):
            raise Malformed(f"{self._path} is {'not an id' if found else 'missing'}.")
        return found

    def _typed(self, kind: Any, name: str, absent: Any) -> Any:
        if self.value is None:
            return absent
        if isinstance(self.value, bool) or not isinstance(self.value, kind):
            raise Malformed(f"{self._path} is not {name}.")
        return self.value


def matches(given: str, expected: str) -> bool:
    """For a signature or a token: in constant time, whatever characters were given."""
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def check_timestamp(seconds: str) -> None:
    """For one that a signature covers. Raises Unverified."""
    if not re.fullmatch("[0-9]{1,12}", seconds) or abs(time.time() - int(seconds)) > SKEW_SECONDS:
        raise Unverified(f"Its timestamp is over {SKEW_SECONDS} s from this machine's clock.")
