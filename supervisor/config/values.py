"""The kinds of value that config.json holds, each with the remedy for a wrong one."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from pepe.protocol.errors import suggest
from pepe.protocol.slots import FailurePolicy
from pepe.sandbox.command import Backend

PACKS = ("intl", "br", "ca", "de", "es", "fr", "in", "it", "mx", "nl", "pt", "uk", "us")
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")
NAME_RULE = "use up to 64 letters, digits, '_' and '-', and do not start with '-'"
# With no "__" in it or "_" at its ends, `mcp__SERVER__TOOL` can be read in only one way.
SERVER_NAME = re.compile(r"(?=.{1,32}$)[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
SERVER_NAME_RULE = "use up to 32 letters and digits, with single '_' or '-' between them"


def _name(value: str) -> str:
    if not NAME.fullmatch(value):
        raise ValueError(NAME_RULE)
    return value


def _handle(value: str) -> str:
    for part in value.split("/", 1):
        _name(part)
    return value


def checked_base_url(value: str) -> str:
    value = value.strip().rstrip("/")
    if value.startswith(("${", "file:", "exec:")):
        return value
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"\s", value):
        raise ValueError("write a whole URL, such as https://api.openai.com/v1")
    if "${" not in parts.netloc and parts.port == 0:
        raise ValueError("write a port from 1 to 65535")
    return value


def checked_server_name(value: str) -> str:
    if not SERVER_NAME.fullmatch(value):
        raise ValueError(SERVER_NAME_RULE)
    return value


def checked_endpoint(value: str) -> str:
    checked_base_url(value)
    return value.strip()  # a closing slash can be part of it


def _host(value: str) -> str:
    name = r"(\*\.[a-z0-9_-]+\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\]"
    if len(value) > 260 or not re.fullmatch(rf"({name})(:[0-9]{{1,5}})?", value.lower(), re.ASCII):
        raise ValueError("write a host in ASCII, such as api.example.com, *.example.com or example.com:8443")
    return value.lower()


def checked_fetch_host(value: str) -> str:
    """Looser than `_host`, since any script will do, but without a port: anything else would match no URL."""
    if not re.fullmatch(r"(\*\.)?[^\s/:@*?#]+|\[?[0-9a-fA-F.]*(:[0-9a-fA-F.]*){2,}\]?", value.strip()):
        raise ValueError("write a host alone, such as example.com or *.example.com, with no scheme, port or path")
    return value


def checked_password_hash(value: str) -> str:
    if not re.fullmatch(r"scrypt(:[0-9]{1,7}){3}(:[0-9a-f]{16,128}){2}", value):
        raise ValueError("this is no hash of ours; take it out, and run `pepe dashboard password`")
    return value


def checked_origin(value: str) -> str:
    """As a browser writes it, since origins are compared as text."""
    origin = value.strip().lower().removesuffix("/")
    found = re.fullmatch(r"([a-z][a-z0-9+.-]*)://(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?", origin)
    if not found:
        raise ValueError("write a scheme and a host in ASCII, such as https://app.example.com, with no path or '*'")
    return origin.removesuffix(found[2]) if found.groups() in (("http", ":80"), ("https", ":443")) else origin


def checked_digest(value: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{64}", value):
        raise ValueError("write the token's SHA-256 in hex, or make a token with `pepe token add`")
    return value.lower()


def without_nulls(value: Any) -> Any:
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


def checked_network(value: Any) -> bool | str:
    if isinstance(value, bool):
        return value
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", value):
        raise ValueError("write true, false or the name of a Docker network")
    words = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False, "none": False}
    return words.get(value.lower(), value)


def checked_trust(value: Any) -> Any:
    if isinstance(value, bool) or (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        return value
    raise ValueError("write true, false or a list of tool names")


def checked_timezone(value: str) -> str:
    from zoneinfo import ZoneInfo, available_timezones

    try:
        ZoneInfo(value)
    except (KeyError, ValueError, OSError):
        near = suggest(value, available_timezones()).rstrip("?")
        raise ValueError(f"write a zone such as UTC or Europe/Lisbon{'.' if near else ''}{near}") from None
    return value


def checked_pack(value: str) -> str:
    if value not in PACKS:
        near = suggest(value, PACKS).rstrip("?")
        raise ValueError(f"write one of {', '.join(PACKS)}{'.' if near else ''}{near}")
    return value


def checked_pattern_name(value: str) -> str:
    if not re.fullmatch(r"(?!literal|cut$)[a-z][a-z0-9_-]{0,31}", value.lower(), re.ASCII):
        raise ValueError("use up to 32 letters, digits, '_' and '-', start with a letter, and avoid cut and literal")
    return value


def checked_pattern(value: str) -> str:
    import regex

    try:
        regex.compile(value)
    except (regex.error, ValueError, KeyError, RecursionError, OverflowError) as error:
        raise ValueError(f"write a regular expression: {error}") from None
    return value


def checked_wrapper_path(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value in {backend.value for backend in Backend}:
        raise ValueError(f'a string here is the path of a wrapper script; write {{"backend": "{value}"}}')
    return {"backend": "wrapper", "wrapper": value}


Whole = Annotated[
    int, BeforeValidator(lambda value: int(value) if type(value) is float and value.is_integer() else value)
]
Name = Annotated[str, AfterValidator(_name)]
Handle = Annotated[str, AfterValidator(_handle)]
Host = Annotated[str, AfterValidator(_host)]
Text = Annotated[str, Field(min_length=1)]
Count = Annotated[Whole, Field(gt=0, le=2**31)]
Milliseconds = Annotated[Whole, Field(gt=0, le=86_400_000)]
Temperature = Annotated[float, Field(ge=0, le=2)]
Money = Annotated[float, Field(ge=0, le=1e9)]
NullsDropped = BeforeValidator(without_nulls)
Pins = Annotated[dict[str, Name], NullsDropped]
Timeouts = Annotated[dict[str, Milliseconds], NullsDropped]
Policies = Annotated[dict[str, Annotated[FailurePolicy, Field(strict=False)]], NullsDropped]
