"""Changes to the settings that an agent, a project or the installation can each hold."""

from collections.abc import Mapping
from typing import Any

from pepe.supervisor.config.file import ConfigFile, Draft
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
    """Change only these sandbox settings, and return the scope that holds them."""
    with file.edit() as draft:
        scope = draft.before.scope(agent, project)
        entry = draft.entry(scope)
        written = entry.get("sandbox") or {}
        if isinstance(written, str):
            written = {"backend": "wrapper", "wrapper": written}
        entry["sandbox"] = {**written, **fields}
    return scope
