"""Reading the sections `telegram`, `telegrams` and `webhooks` as channels. They are never written."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from pepe.supervisor.config.channel_schema import ChannelEntry
from pepe.supervisor.config.schema import Document
from pepe.supervisor.config.values import NAME, NAME_RULE, without_nulls

_SENDERS = ("allowed_senders", "allowed_users", "allowed_numbers")


@dataclass(frozen=True)
class Listed:
    """`place` is the keys that lead to it in the file, of which the last is its name."""

    place: tuple[str, ...]
    written: Any

    @property
    def name(self) -> str:
        return self.place[-1]

    def reference(self, key: str) -> str | None:
        """Raises ValueError."""
        if not isinstance(self.written, dict):
            raise ValueError('write an object, such as {"key": "value"}')
        if not isinstance(value := self.written.get(key), str | None):
            raise ValueError(f"write {key} as text")
        return value or None

    def entry(self, agent: str) -> ChannelEntry:
        """Raises ValueError, which quotes no value."""
        if not NAME.fullmatch(self.name):
            raise ValueError(f"for its name, {NAME_RULE}")
        fields = {**without_nulls(self.written), "agent": agent}
        if not isinstance(settings := without_nulls(fields.get("config", {})), dict):
            raise ValueError("write config as an object")
        if self.place[0] != "webhooks":
            fields["provider"] = "telegram"
            settings |= {key: fields.pop(key) for key in ("bot_token", "api_url") if key in fields}
        if "require_mention" in settings:
            fields.setdefault("require_mention", settings.pop("require_mention"))
        if fields.pop("mode", None) == "support":
            fields.setdefault("commands", False)
        if senders := _senders(fields):
            fields["allowed_senders"] = senders
            # There a message had to pass both lists. Here either is enough, so the chats would let strangers in.
            fields.pop("allowed_chats", None)
        fields.pop("project", None)
        try:
            return ChannelEntry.model_validate({**fields, "config": {k: _text(v) for k, v in settings.items()}})
        except ValidationError as error:
            raise ValueError(f"its {error.errors()[0]['loc'][0]} is missing or has a wrong value") from None


def listed_in(document: Document) -> Iterator[Listed]:
    if document.telegram:
        yield Listed(("telegram",), document.telegram)
    for section in ("telegrams", "webhooks"):
        if isinstance(entries := getattr(document, section), dict):
            yield from (Listed((section, name), entry) for name, entry in entries.items() if entry is not None)
        elif entries:
            yield Listed((section,), None)


def _senders(fields: dict[str, Any]) -> list[Any]:
    found = []
    for key in _SENDERS:
        if not isinstance(ids := fields.pop(key, []), list):
            raise ValueError(f"write {key} as a list")
        found += [one.removeprefix("+") if key == "allowed_numbers" and isinstance(one, str) else one for one in ids]
    return found


def _text(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ",".join(value)
    return str(value).lower() if isinstance(value, bool) else value
