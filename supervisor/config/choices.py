"""Changes to the settings that an agent, a project or the installation can each hold."""

import os
from collections.abc import Mapping
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.sandbox.command import SandboxError, Settings
from pepe.supervisor.config.file import ConfigFile, Draft
from pepe.supervisor.config.values import without_nulls
from pepe.supervisor.config.view import Scope, ScopedKey


def set_choice(draft: Draft, scope: Scope, key: ScopedKey, name: str, value: str | int | None) -> None:
    """Set one slot's or tool's value in a scope. None removes it."""
    entry = draft.entry(scope)
    written = f"default_{key}" if scope.project and not scope.agent else key
    values = {**(entry.get(written) or {}), name: value}
    if value is None:
        del values[name]
    if values:
        entry[written] = values
    else:
        entry.pop(written, None)


def set_sandbox(
    file: ConfigFile, fields: Mapping[str, Any], *, agent: str | None = None, project: str | None = None
) -> Scope:
    """Change only these sandbox settings, and return the scope that holds them. None unsets one."""
    with file.edit() as draft:
        scope = draft.before.scope(agent, project)
        entry = draft.entry(scope)
        written = entry.get("sandbox") or {}
        if isinstance(written, str):
            written = {"backend": "wrapper", "wrapper": written}
        entry["sandbox"] = without_nulls({**written, **fields})
        if not entry["sandbox"]:
            del entry["sandbox"]
    return scope


def checked_image(name: str) -> str:
    if name.split() != [name]:
        raise UsageError(f"{name!r} is not the name of an image. Write one like {Settings().image}.")
    return name


def checked_wrapper(path: str) -> str:
    """The whole path, since commands run in other folders than this one."""
    from pepe.sandbox.local import find_wrapper

    whole = os.path.abspath(os.path.expanduser(path))
    try:
        return find_wrapper(Settings(wrapper=whole if os.sep in path or os.path.isfile(whole) else path))
    except SandboxError:
        raise UsageError(
            f"The wrapper {path!r} is not an executable file. Check its path, and `chmod +x` it."
        ) from None
