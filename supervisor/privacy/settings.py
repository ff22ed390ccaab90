"""What `pii_redact` looks for in a project, and where it puts the values back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.hooks import PII_REDACT
from pepe.supervisor.config.agents import write_fields
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.schema import PatternEntry
from pepe.supervisor.config.view import Config, Project, Scope


@dataclass(frozen=True)
class Settings:
    packs: Sequence[str] = ("intl", "br", "us")
    custom: Sequence[PatternEntry] = ()
    reversible: bool = True
    restore_in: Sequence[str] = ()


def settings_of(config: Config, project: Project | None) -> Settings:
    """A project's keys replace the installation's, but for `custom`, where only a pattern of the same name does."""
    chosen: dict[str, Any] = {}
    custom: dict[str, PatternEntry] = {}
    for hooks in (config.document.hooks, project.entry.hooks if project else None):
        if entry := hooks and hooks.pii_redact:
            chosen |= {key: getattr(entry, key) for key in entry.model_fields_set & type(entry).model_fields.keys()}
            custom |= {pattern.label: pattern for pattern in entry.custom}
    return Settings(**{**chosen, "custom": list(custom.values())})


def change(
    file: ConfigFile,
    project: str | None,
    fields: Mapping[str, Any],
    patterns: Mapping[str, str],
    dropped: Sequence[str],
) -> None:
    """None unsets a field. `patterns` are added by name, or take the place of their namesakes' expressions."""
    with file.edit() as draft:
        scope = draft.before.scope(project=project)
        draft.entry(scope)
        entry = draft.section(*_holder(scope), "hooks", PII_REDACT)
        write_fields(entry, fields)
        custom = {pattern["name"].lower(): pattern for pattern in entry.get("custom") or ()}
        for name in dropped:
            if custom.pop(name.lower(), None) is None:
                raise UsageError(f"There is no pattern {name!r} in the settings of {scope}.{suggest(name, custom)}")
        for name, pattern in patterns.items():
            custom[name.lower()] = {**custom.get(name.lower(), {}), "name": name, "pattern": pattern}
        if patterns or dropped:
            entry["custom"] = list(custom.values())


def _holder(scope: Scope) -> tuple[str, ...]:
    return ("projects", scope.project.name) if scope.project else ()
