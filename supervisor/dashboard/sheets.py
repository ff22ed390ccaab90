"""A form of settings in groups, for lists too of which unset means something else than empty."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.view import Config
from pepe.supervisor.dashboard.forms import Field, Form, Kind

LISTED = "listed"


@dataclass(frozen=True)
class Listed:
    """A choice between `modes`, each a label and the value that it stands for, and the list in `field`.

    While no list is stored, the list holds `start`, so that one begins from what is in force.
    """

    label: str
    modes: Mapping[str, tuple[str, Any]]
    field: Field
    start: Sequence[str] = ()
    help: str = ""

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def mode(self) -> Field:
        labels = {name: label for name, (label, _) in self.modes.items()}
        return Field(f"{self.name}_mode", self.label, Kind.SELECT, self.help, {**labels, LISTED: "Only these…"})

    def shown(self, value: Any) -> dict[str, Any]:
        mode = next((name for name, (_, meant) in self.modes.items() if meant == value), LISTED)
        return {self.mode.name: mode, self.name: value if mode == LISTED else self.start}


@dataclass(frozen=True)
class Group:
    title: str
    items: Sequence[Field | Listed]
    about: str = ""


class Sheet:
    """`read` gives each item's value in a config. It raises if what the sheet is about has gone."""

    def __init__(
        self, name: str, groups: Sequence[Group], read: Callable[[Config], Mapping[str, Any]], config: Config
    ) -> None:
        self.groups = groups
        self._read = read
        self._lists = [item for group in groups for item in group.items if isinstance(item, Listed)]
        self.form = Form(name, list(self._fields()), self._stored(config))

    def changes(self) -> dict[str, Any]:
        """After `bind`. A list and its mode are one setting, so a change made meanwhile to either is noticed."""
        form, changes = self.form, dict(self.form.changes)
        for item in self._lists:
            pair = item.mode.name, item.name
            if changes.keys() & set(pair):
                form.changes |= {name: form.values[name] for name in pair}
                mode = form.values[item.mode.name] or ""
                if mode != LISTED and mode not in item.modes:
                    raise UsageError(f"{item.label} has no choice {mode!r}.")
                changes.pop(item.mode.name, None)
                changes[item.name] = form.values[item.name] if mode == LISTED else item.modes[mode][1]
        return changes

    def guarded(self, file: ConfigFile) -> ConfigFile:
        return self.form.guarded(file, self._stored)

    def _fields(self) -> Iterator[Field]:
        for item in (item for group in self.groups for item in group.items):
            yield from (item.mode, item.field) if isinstance(item, Listed) else (item,)

    def _stored(self, config: Config) -> dict[str, Any]:
        values = dict(self._read(config))
        for item in self._lists:
            values |= item.shown(values.get(item.name))
        return values


def pairs(text: str, example: str) -> dict[str, str]:
    """Lines of `NAME = VALUE`."""
    found: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        name, _, value = map(str.strip, line.partition("="))
        if line.strip() and not (name and value):
            raise UsageError(f"Write line {number} like this: {example}")
        if name in found:
            raise UsageError(f"{name!r} is there twice. Keep one.")
        if name:
            found[name] = value
    return found
