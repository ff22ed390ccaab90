"""An agent's fields as they are typed, for `agent add` and `agent set`, and as they are shown."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pepe.cli import terminal
from pepe.cli.options import names
from pepe.protocol.encoding import decode
from pepe.protocol.errors import UsageError, suggest

_SWITCH = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}
_FLAG_SPELLINGS = {"prompt": "system_prompt"}
_ELSEWHERE = {
    "name": "agent rename",
    "default": "agent default",
    "sandbox": "sandbox set",
    "slot_timeouts_ms": "slot timeout",
}


def prose(text: str) -> str | None:
    """It may be a file's content, as in `--prompt "$(cat persona.txt)"`, with a byte order mark or not in UTF-8."""
    return decode(text.encode(errors="surrogateescape")) or None


def _name(text: str) -> str | None:
    return text.strip() or None


def _list(text: str) -> list[str]:
    return [] if text.strip().lower() == "none" else names(text)


def _hosts(text: str) -> list[str] | None:
    return None if names(text) == ["*"] else _list(text)


def _trust(text: str) -> bool | list[str]:
    return _SWITCH.get(text.strip().lower(), _list(text))


def _switch(text: str) -> bool:
    if (value := _SWITCH.get(text.strip().lower())) is None:
        raise ValueError("on or off")
    return value


def number(text: str) -> float:
    """A whole one is an int. Raises ValueError."""
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return int(value) if value.is_integer() and abs(value) < 2**53 else value
    raise ValueError("a number")


def _pins(text: str) -> dict[str, str]:
    pins = {}
    for pin in names(text):
        slot, _, plugin = (part.strip() for part in pin.partition(":"))
        if not (slot and plugin):
            raise UsageError(f"{pin!r} is not SLOT:PLUGIN. For example: --slots memory:example_memory")
        pins[slot] = plugin
    return pins


_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("description", "system_prompt"), prose),
    **dict.fromkeys(("model", "triage_model", "simple_model", "langfuse_prompt"), _name),
    **dict.fromkeys(("fallbacks", "tools", "auto_approve", "can_message", "can_manage", "hooks", "observers"), _list),
    **dict.fromkeys(("micro_compaction", "capability_nudge", "skill_learning", "exempt_message_limit"), _switch),
    **dict.fromkeys(("max_iterations", "temperature"), number),
    "trust_untrusted_content": _trust,
    "fetch_hosts": _hosts,
    "slots": _pins,
}


def key_of(field: str) -> str:
    """The key in the config, given as itself or as the flag of `agent add`."""
    key = field.strip().lstrip("-").replace("-", "_").lower()
    if key in _ELSEWHERE:
        raise UsageError(f"`pepe {_ELSEWHERE[key]}` changes that.")
    if (key := _FLAG_SPELLINGS.get(key, key)) not in _READERS:
        near = suggest(key, [*_READERS, *_FLAG_SPELLINGS])
        raise UsageError(f"There is no field {field!r} to set.{near} There are: {', '.join(sorted(_READERS))}.")
    return key


def value_of(key: str, text: str) -> Any:
    """None means unset."""
    try:
        return _READERS[key](text)
    except ValueError as error:
        raise UsageError(f"{key} cannot be {text!r}. Write {error}.") from None


def shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        return ",".join(f"{key}:{item}" for key, item in value.items() if item is not None) or "-"
    if isinstance(value, list):
        return ",".join(value) or "none"
    return "-" if value in (None, "") else str(value)


def report(warnings: Iterable[str], outcome: str) -> None:
    for warning in warnings:
        terminal.warn(warning)
    terminal.say(outcome)
