"""What a plugin asks for, read without running any of it."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pepe.protocol import limits
from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.config.plugin_schema import Grants, SecretGrant

OPERATOR_ONLY = ("private_hosts", "plain_http_hosts", "read_paths")
_BYTES = 1 * limits.MIB
# All of it is shown for consent, and a longer list could push the rest off the screen.
_ITEMS = 50
_OPENING, _CLOSING = "# /// script", "# ///"


@dataclass(frozen=True)
class Manifest:
    """`wishes` holds what only the operator can give, and `asks` never does. `python` is its `requires-python`."""

    asks: Grants = field(default_factory=Grants)
    dependencies: tuple[str, ...] = ()
    wishes: Grants = field(default_factory=Grants)
    python: str | None = None


def read_manifest(path: str | Path) -> Manifest:
    """Of a plugin's file or folder. A folder without pyproject.toml may have a block in plugin.py."""
    file = Path(path)
    if file.is_dir():
        file /= "pyproject.toml" if (file / "pyproject.toml").exists() else "plugin.py"
    try:
        if file.suffix == ".toml":
            document = tomllib.loads(_text(file, whole=True))
            return _manifest(document, _table(document, "project"))
        document = tomllib.loads(_block(_text(file, whole=False)))
        return _manifest(document, document)
    except RecursionError:
        raise UsageError(f"{file}: its values are nested too deeply.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {one_line(str(error))}.") from error
    except ValueError as error:
        raise UsageError(f"{file}: {one_line(str(error), 400)}") from error
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error


def _text(file: Path, *, whole: bool) -> str:
    if not file.is_file():
        raise ValueError("it is not a regular file.")
    with open(file, "rb") as stream:
        data = stream.read(_BYTES + 1)
    if whole and len(data) > _BYTES:
        raise ValueError(f"it is over the limit of {_BYTES // limits.MIB} MiB.")
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _block(code: str) -> str:
    """The TOML of a PEP 723 block, padded so that an error gives the line's number in the file."""
    lines = [line.rstrip() for line in code.split("\n")]
    if _OPENING not in lines:
        return ""
    start = lines.index(_OPENING) + 1
    stop = next((at for at in range(start, len(lines)) if lines[at][:2] not in ("#", "# ")), len(lines))
    end = next((at for at in reversed(range(start, stop)) if lines[at] == _CLOSING), None)
    if end is None:
        raise ValueError(f"the block on line {start} is not closed. End it with '{_CLOSING}'.")
    if lines.count(_OPENING) > 1:
        raise ValueError(f"it has more than one '{_OPENING}' block. Merge them.")
    return "\n" * start + "\n".join(line[2:] for line in lines[start:end])


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    table = parent.get(key, {})
    if not isinstance(table, dict):
        raise ValueError(f"{key} must be a table.")
    return table


def _manifest(document: dict[str, Any], project: dict[str, Any]) -> Manifest:
    written = _grants(_table(_table(document, "tool"), "pepe")).model_dump(exclude_defaults=True)
    wishes = {key: written.pop(key) for key in OPERATOR_ONLY if key in written}
    wanted, python = project.get("dependencies", []), project.get("requires-python")
    if not isinstance(wanted, list) or len(wanted) > _ITEMS or not all(isinstance(item, str) for item in wanted):
        raise ValueError(f'dependencies must be a list of up to {_ITEMS} strings, such as ["numpy>=2"].')
    if not isinstance(python, str | None):
        raise ValueError('requires-python must be a string, such as ">=3.11".')
    dependencies = tuple(filter(None, map(_requirement, wanted)))
    return Manifest(Grants.model_validate(written), dependencies, Grants.model_validate(wishes), python)


def _grants(table: dict[str, Any]) -> Grants:
    try:
        grants = Grants.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise ValueError(f"tool.pepe.{place} is wrong: {problem['msg'].removeprefix('Value error, ')}.") from None
    _check_keys(grants, "tool.pepe")
    for name, secret in grants.secrets.items():
        place = f"tool.pepe.secrets.{name}"
        _check_keys(secret, place)
        if secret.header and secret.query:
            raise ValueError(f"{place} has both header and query. Keep one.")
        if stray := next((host for host in secret.hosts if not _is_among(host, grants.hosts)), None):
            raise ValueError(f"{place} names {stray}, which is not in tool.pepe.hosts. Add it there.")
    return grants


def _check_keys(entry: Grants | SecretGrant, place: str) -> None:
    for key in entry.model_extra or ():
        raise ValueError(f"{place} has no key {key[:80]!r}.{suggest(key, type(entry).model_fields)}")
    for key, value in entry:
        if isinstance(value, list | dict) and len(value) > _ITEMS:
            raise ValueError(f"{place}.{key} has over {_ITEMS} entries. Ask for fewer.")


def _is_among(host: str, hosts: list[str]) -> bool:
    spellings = (host, re.sub(r":\d+$", "", host))
    return any(name == other or (other[0] == "*" and name.endswith(other[1:])) for name in spellings for other in hosts)


def _requirement(text: str) -> str | None:
    """Spelt anew from its parts, so that uv cannot take it for a path or an option. None if not for this machine."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    refusal = f"the dependency {text[:80]!r} is not a name and a version, such as 'numpy>=2'. No URL, path or option."
    try:
        parsed = Requirement(text if len(text) <= 200 else "")
        applies = parsed.marker is None or parsed.marker.evaluate()
    except (ValueError, KeyError):
        raise ValueError(refusal) from None
    versions = str(parsed.specifier)
    if parsed.url or "===" in versions or not re.fullmatch(r"[\w.*+!<>=~,-]*", versions, re.ASCII):
        raise ValueError(refusal)
    extras = f"[{','.join(sorted(map(canonicalize_name, parsed.extras)))}]" if parsed.extras else ""
    return f"{canonicalize_name(parsed.name)}{extras}{versions}" if applies else None
