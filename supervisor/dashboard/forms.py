"""Forms: reading what was typed, putting an error beside its field, and noticing a change made meanwhile.

A form carries a digest of each value as it was shown. Only fields that differ from that are written, and not if the
stored value has moved on since.
"""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from markupsafe import Markup, escape

from pepe.protocol.errors import ConfigError, PepeError, UsageError
from pepe.protocol.text import one_line, well_formed
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.secrets import MASK
from pepe.supervisor.config.view import Config
from pepe.supervisor.dashboard.visit import Visit

Shown = str | list[str]
MASKED = f"{MASK} stands for a secret that is not shown. Write it out, or remove it."


class Kind(StrEnum):
    TEXT = "text"
    AREA = "area"
    INTEGER = "integer"
    NUMBER = "number"
    FLAG = "flag"
    SELECT = "select"
    CHECKS = "checks"
    LIST = "list"
    SECRET = "secret"


@dataclass(frozen=True)
class Field:
    """Left empty, it gives None, or for a list `[]`. A SECRET is never shown, and is unchanged while it is empty.

    `choices` are labels by value. `parse` takes the text in place of the kind's own reading, and raises UsageError.
    `cues` are further words by which an operation's error names it, such as its option on the command line.
    """

    name: str
    label: str
    kind: Kind = Kind.TEXT
    help: str = ""
    choices: Mapping[str, str] | None = None
    placeholder: str = ""
    required: bool = False
    parse: Callable[[str], Any] | None = None
    cues: Sequence[str] = ()


class Conflict(UsageError):
    def __init__(self) -> None:
        super().__init__("Nothing was saved, since someone else has changed what you changed.")


class Form:
    """`name` sets it apart from the others on its page. `stored` has the values as they are now."""

    def __init__(self, name: str, fields: Sequence[Field], stored: Mapping[str, Any] | None = None) -> None:
        self.name = name
        self.fields = {field.name: field for field in fields}
        self.values: dict[str, Any] = {}
        """After `bind`: each field's value."""
        self.changes: dict[str, Any] = {}
        """Those of them that were changed."""
        self.errors: dict[str, str] = {}
        self.error = ""
        self._mask: Callable[[str], str] = str
        self._shown = {field.name: _shown(field, (stored or {}).get(field.name)) for field in fields}
        self._was = {name: _digest(self.fields[name], shown) for name, shown in self._shown.items()}

    @property
    def failed(self) -> bool:
        return bool(self.error or self.errors)

    @property
    def status(self) -> int:
        return 422 if self.failed else 200

    @property
    def was(self) -> str:
        return json.dumps(self._was)

    def text(self, name: str) -> Markup:
        """To the letter, so that it comes back unchanged."""
        shown = "" if self.fields[name].kind is Kind.SECRET else self._shown[name]
        return escape(", ".join(shown) if isinstance(shown, list) else shown)

    def options(self, name: str) -> list[tuple[str, str, bool]]:
        """Value, label and whether it is chosen. A stored value that is no choice is offered too, and so kept."""
        shown = self._shown[name]
        chosen, choices = shown if isinstance(shown, list) else [shown], dict(self.fields[name].choices or {})
        choices |= {value: value for value in chosen if value and value not in choices}
        return [(value, label, value in chosen) for value, label in choices.items()]

    def bind(self, visit: Visit) -> bool:
        """False if a value cannot be read. A field that the page did not have yet is left as it is."""
        was: object = None
        with suppress(ValueError, RecursionError):
            was = json.loads(visit.value("was"))
        if not isinstance(was, dict):
            raise UsageError("The form is incomplete. Reload its page.")
        self._mask = visit.services.secrets.mask
        for name, field in self.fields.items():
            if name in was:
                given = [str(value) for value in visit.posted.getlist(name)]
                self._was[name] = str(was[name])
                self._shown[name] = _shown(field, given if field.kind is Kind.CHECKS else "".join(given[:1]))
            shown = self._shown[name]
            changed = (
                bool(shown) and name in was if field.kind is Kind.SECRET else _digest(field, shown) != self._was[name]
            )
            try:
                self.values[name] = _value(field, shown if changed or field.kind is not Kind.SECRET else "")
                if changed:
                    self.changes[name] = self.values[name]
            except UsageError as error:
                if changed or field.required:
                    self.errors[name] = str(error)
        return not self.errors

    def check(self, stored: Mapping[str, Any]) -> None:
        """Raises Conflict. Sent again after that, the form does replace what it has reported."""
        moved = False
        for name in self.changes:
            field = self.fields[name]
            now = _shown(field, stored.get(name))
            if _digest(field, now) not in (self._was[name], _digest(field, self._shown[name])):
                value = "" if field.kind is Kind.SECRET else f" to {_quoted(field, now, self._mask)}"
                self.errors[name] = f"This was changed meanwhile{value}. Save again to replace that."
                self._was[name], moved = _digest(field, now), True
        if moved:
            raise Conflict

    def guarded(self, file: ConfigFile, stored_in: Callable[[Config], Mapping[str, Any]]) -> ConfigFile:
        """The file, for an operation to write through. It makes the check under the config's lock."""
        return file.guarded(lambda config: self.check(stored_in(config)))

    @contextmanager
    def blaming(self, field: str | None = None) -> Iterator[None]:
        """An operation's error ends the block, and is put beside the field that it is about."""
        try:
            yield
        except Conflict as conflict:
            self.error = str(conflict)
        except PepeError as error:
            for line in (
                self._mask(str(error)).splitlines() if isinstance(error, ConfigError) else [self._mask(str(error))]
            ):
                about = (field or self._named_in(line)) if isinstance(error, UsageError | ConfigError) else None
                if about:
                    self.errors.setdefault(about, re.sub(r"^\S*\.json: (\S+: )?", "", line))
                else:
                    self.error = f"{self.error} {line}".strip()

    def _named_in(self, text: str) -> str | None:
        fields = sorted(self.fields.values(), key=lambda field: field.name not in self.changes)
        tests: list[Callable[[Field], bool]] = [
            lambda field: bool(re.search(rf"\w\.{re.escape(field.name)}\b", text)),
            lambda field: any(repr(value) in text for value in _each(self.changes.get(field.name))),
            lambda field: any(cue in text for cue in (*field.cues, f"--{field.name.replace('_', '-')} ")),
            lambda field: list(self.changes) == [field.name],
        ]
        return next((field.name for test in tests for field in fields if test(field)), None)


def _shown(field: Field, value: Any) -> Shown:
    """The same for a stored value as for what a browser sends back of it."""
    if field.kind is Kind.FLAG:
        return "on" if value else ""
    if field.kind in (Kind.CHECKS, Kind.LIST):
        items = re.split(r"[,\n]", value) if isinstance(value, str) else map(str, value or ())
        return list(dict.fromkeys(filter(None, map(str.strip, items))))
    whole = isinstance(value, float) and value.is_integer()
    text = well_formed("" if value is None else str(int(value) if whole else value)).replace("\0", "\ufffd")
    return re.sub(r"\r\n?", "\n", text) if field.kind is Kind.AREA else re.sub(r"[\r\n]", "", text).strip()


def _digest(field: Field, shown: Shown) -> str:
    value = sorted(shown) if field.kind is Kind.CHECKS else ", ".join(shown) if isinstance(shown, list) else shown
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _value(field: Field, shown: Shown) -> Any:
    if field.required and not (shown.strip() if isinstance(shown, str) else shown):
        raise UsageError("This cannot be empty.")
    if isinstance(shown, list) or field.kind is Kind.FLAG:
        return shown if isinstance(shown, list) else bool(shown)
    if not shown:
        return None
    if field.parse:
        return field.parse(shown)
    if field.kind is Kind.INTEGER:
        if not re.fullmatch(r"-?(\d{1,15}|\d{1,3}([, _]\d{3}){1,4})", shown, re.ASCII):
            raise UsageError("Write a whole number.")
        return int(re.sub("[, _]", "", shown))
    if field.kind is Kind.NUMBER:
        with suppress(ValueError):
            if math.isfinite(number := float(shown)):
                return number
        raise UsageError("Write a number, such as 0.5.")
    return shown


def _quoted(field: Field, shown: Shown, mask: Callable[[str], str]) -> str:
    """Masked first, since a secret that is cut short is no longer recognised."""
    if field.kind is Kind.FLAG:
        return "on" if shown else "off"
    labels = ((field.choices or {}).get(value, value) if field.kind is Kind.CHECKS else value for value in _each(shown))
    return f"“{one_line(mask(', '.join(labels)), 300)}”" if shown else "nothing"


def _each(value: Any) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
