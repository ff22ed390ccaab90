"""What a config refers to outside itself. It is read as plain JSON, or else as text, since it may be broken."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pepe.protocol.encoding import decode
from pepe.protocol.errors import ConfigError
from pepe.supervisor.config.parse import read_json
from pepe.supervisor.config.secrets import VARIABLE
from pepe.supervisor.web.langfuse import KEY_VARIABLES

_STRING = re.compile(r'"([^"\n]*)"')
_PROSE = ("system_prompt", "description")
_PATH_KEYS = ("read_paths", "program_paths", "wrapper", "sandbox")


@dataclass(frozen=True)
class Needs:
    """What no backup holds. `commands` names the places of `exec:` references, whose text may hold a secret."""

    variables: list[str]
    files: list[str]
    commands: list[str]


def needs_of(config: bytes | None, root: Path) -> Needs:
    variables, files, commands = set(), set(), set()
    for place, value in _values(config or b"{}"):
        key = place[-1] if place else ""
        if value.startswith("exec:"):
            commands.add(".".join(place) or "the config")
        elif (value.startswith("file:") and key not in ("source", "removed")) or key in _PATH_KEYS:
            path = root / os.path.expanduser(value.removeprefix("file:").strip().replace("\0", ""))
            if not path.is_relative_to(root) or ".." in path.parts:
                files.add(os.path.normpath(path))
        elif key == "expose_env":
            variables.add(value)
        elif key == "langfuse_prompt" and value:
            variables.update(KEY_VARIABLES)
        variables.update(VARIABLE.findall(value))
    return Needs(
        sorted(variables), sorted(file for file in files if not Path(file).is_relative_to(root)), sorted(commands)
    )


def relocated(config: bytes, old: str, new: str) -> bytes:
    """With each value that is a path in the old home led to the new one. With none, the very same bytes."""

    def led(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item if key in _PROSE else led(item) for key, item in value.items()}
        if isinstance(value, list):
            return [led(item) for item in value]
        if isinstance(value, str) and value.startswith("file:"):
            return f"file:{moved(value[5:], old, new)}"
        return moved(value, old, new) if isinstance(value, str) else value

    try:
        raw = read_json(config, Path())
    except ConfigError:
        return config
    changed = led(raw)
    return config if changed == raw else f"{json.dumps(changed, indent=2, ensure_ascii=False)}\n".encode()


def moved(path: str, old: str, new: str) -> str:
    return new + path[len(old) :] if f"{path}/".startswith(f"{old}/") else path


def _values(config: bytes) -> Iterator[tuple[tuple[str, ...], str]]:
    try:
        return _strings(read_json(config, Path()), ())
    except ConfigError:
        return (((), text) for text in _STRING.findall(decode(config)))


def _strings(value: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, place)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not (key in _PROSE and isinstance(item, str)):
                yield from _strings(item, (*place, key))
