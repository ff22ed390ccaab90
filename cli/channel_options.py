"""The options that `pepe channel add` and `set` share: a channel's fields, and every adapter's settings."""

import getpass
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import typer

from pepe.protocol.encoding import decode
from pepe.protocol.errors import UsageError
from pepe.supervisor.channels.changes import Change
from pepe.supervisor.channels.settings import flag_of, read_hours
from pepe.supervisor.config.durations import milliseconds
from pepe.supervisor.platforms.providers import BUILTIN, adapter_type

F = TypeVar("F", bound=Callable[..., None])

_SETTING = "setting_"
_STDIN_BYTES = 65_536


def _minutes(text: str) -> int:
    if not re.fullmatch("[0-9]{1,7}", text) or not int(text):
        raise ValueError("a whole number of minutes, from 1")
    return int(text)


_VALUES: dict[str, tuple[str, Callable[[str], Any], str, str]] = {
    "approval_timeout_ms": ("--approval-timeout", milliseconds, "TIME", "How long a prompt waits, such as 5m."),
    "session_ttl_min": ("--session-ttl-min", _minutes, "N", "Start afresh after this many quiet minutes; or none."),
    "heartbeat_minutes": ("--heartbeat-minutes", _minutes, "N", "The time between heartbeats; or none."),
    "heartbeat_hours": ("--heartbeat-hours", read_hours, "8-22", "The hours in which they come; or none."),
}
_SWITCHES = {
    "require_mention": "In a group, answer only when addressed.",
    "commands": "Take commands such as /new.",
    "ephemeral": "Start afresh with every message.",
}


def with_shared_options(command: F) -> F:
    """They arrive in its `**given`, for `change_of`."""
    options: dict[str, Any] = {}
    for key, (flag, _, metavar, help_) in _VALUES.items():
        options[key] = Annotated[str | None, typer.Option(flag, metavar=metavar, help=help_)]
    for key, help_ in _SWITCHES.items():
        options[key] = Annotated[bool | None, typer.Option(f"{flag_of(key)}/{flag_of(f'no_{key}')}", help=help_)]
    for key, help_ in _settings().items():
        options[_SETTING + key] = Annotated[str | None, typer.Option(flag_of(key), metavar="VALUE", help=help_)]
    options["pairs"] = Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting, as of a plugin.")
    ]
    own = [one for one in inspect.signature(command).parameters.values() if one.kind is not one.VAR_KEYWORD]
    keyword = inspect.Parameter.KEYWORD_ONLY
    more = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in options.items()]
    vars(command)["__signature__"] = inspect.Signature([*own, *more])
    command.__annotations__ |= options
    return command


def change_of(provider: str, fields: Mapping[str, Any], given: Mapping[str, Any], *, asks: bool = False) -> Change:
    """With `asks`, a person at a terminal is asked for the secrets that are required and not given."""
    given = {key: value for key, value in given.items() if value is not None}
    read = {key: value for key, value in {**fields, **given}.items() if key in (*fields, *_SWITCHES)}
    read = {key: value for key, value in read.items() if value is not None}
    read |= {key: _value(key, given[key].strip()) for key in _VALUES if key in given}
    settings = {key.removeprefix(_SETTING): value for key, value in given.items() if key.startswith(_SETTING)}
    for pair in given.get("pairs", ()):
        key, equals, value = pair.partition("=")
        if not (key.strip() and equals):
            raise UsageError("Write a setting as --set KEY=VALUE.")
        settings[key.strip()] = value
    if provider == "telegram" and "token" in settings:
        settings["bot_token"] = settings.pop("token")
    if asks and _at_a_terminal() and provider in BUILTIN and provider != "webhook":
        secrets = (one.key for one in adapter_type(provider).settings if one.secret and one.required)
        settings |= {key: "-" for key in secrets if key not in settings}
    return Change(read, settings | _typed([key for key, value in settings.items() if value == "-"]))


def _settings() -> dict[str, str]:
    helps: dict[str, dict[str, list[str]]] = {}
    for provider in BUILTIN:
        for setting in adapter_type(provider).settings:
            helps.setdefault(setting.key, {}).setdefault(setting.help, []).append(provider)
    helps.setdefault("token", {})["Short for --bot-token."] = ["telegram"]
    return {key: " ".join(f"{', '.join(who)}: {text}" for text, who in said.items()) for key, said in helps.items()}


def _value(key: str, text: str) -> Any:
    flag, read = _VALUES[key][:2]
    try:
        return None if text.lower() in ("", "none", "off") else read(text)
    except ValueError as error:
        raise UsageError(f"{flag} cannot be {text!r}. Write {error}, or none.") from None


def _at_a_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


def _typed(keys: list[str]) -> dict[str, str]:
    """One secret is all of stdin. Several have a line each, as KEY=VALUE, since options come in no order."""
    if not keys:
        return {}
    if _at_a_terminal():
        found = {key: getpass.getpass(f"{key} (not shown): ") for key in keys}
    else:
        text = decode(sys.stdin.buffer.read(_STDIN_BYTES)) if sys.stdin else ""
        lines = (line.partition("=") for line in text.splitlines())
        found = {keys[0]: text} if len(keys) == 1 else {key.strip(): value for key, _, value in lines}
    if lacking := [key for key in keys if not found.get(key, "").strip()]:
        how = "Type it, or pipe it in" if len(keys) == 1 else "For several, pipe in a line KEY=VALUE for each"
        raise UsageError(f"No value came for {' and '.join(lacking)}. {how}.")
    return {key: found[key] for key in keys}
