"""Changing an installed plugin's settings, secret bindings and trust."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.errors import UsageError, suggest
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.parse import Raw, read_value
from pepe.supervisor.config.secrets import keep_in_file, secret_fields
from pepe.supervisor.config.view import Config
from pepe.supervisor.installing.granting import terms_in
from pepe.supervisor.installing.standing import standing

SECRET_CHARACTERS = 65_536


@dataclass(frozen=True)
class Change:
    """Secrets come as `references`, or as `values`, each of which goes to a file of its own."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    unset: Sequence[str] = ()
    references: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    unbind: Sequence[str] = ()
    trusted_output: bool | None = None
    inherit_trust: bool = False


def setting_from(key: str, text: str) -> Any:
    """JSON, or else text."""
    with suppress(UsageError):
        return read_value(text.encode(errors="replace"), key)
    return text


def checked_secret(text: str) -> str:
    if not 0 < len(text.strip()) <= SECRET_CHARACTERS:
        raise UsageError(f"The secret is empty, or over {SECRET_CHARACTERS} characters. Nothing was changed.")
    return text.strip()


def configure(file: ConfigFile, name: str, project: str | None, change: Change) -> None:
    with file.edit() as draft:
        owner = draft.before.scope(None, project).project
        known = standing(file.home, draft.before, name, owner).secrets
        for secret in (*change.references, *change.values):
            if secret not in known:
                # The name is not repeated: by a slip, it may be the value.
                raise UsageError(f"{name} has no secret of that name. It declares: {', '.join(known) or 'none'}.")
        terms, place = terms_in(draft, name, owner), f"project {owner.name}" if owner else "the installation"
        settings = _less(terms.get("settings") or {}, change.unset, f"{name} has, in {place}, no setting")
        secrets = _less(terms.get("secrets") or {}, change.unbind, f"{name} has, in {place}, no bound secret")
        # A new file each time, so that the reference changes and workers that hold the old value are ended.
        stem = f"plugin.{name}.{os.urandom(4).hex()}"
        stored = {key: keep_in_file(file.home, f"{stem}.{key}", value) for key, value in change.values.items()}
        for key, values in (
            ("settings", {**settings, **change.settings}),
            ("secrets", {**secrets, **change.references, **stored}),
        ):
            terms[key] = values
            if not values:
                del terms[key]
        if change.trusted_output is not None:
            terms["trusted_output"] = change.trusted_output
        elif change.inherit_trust:
            terms.pop("trusted_output", None)
    forget_secrets(file, name, draft.before)


def forget_secrets(file: ConfigFile, name: str, before: Config) -> None:
    """Delete the values stored for this plugin that the config referred to, and no longer does."""
    dropped = {value for _, value in secret_fields(before)} - {value for _, value in secret_fields(file.current())}
    for path in file.home.secrets.glob(f"plugin.{name}.*"):
        if f"file:{path.relative_to(file.home.root)}" in dropped:
            path.unlink(missing_ok=True)


def _less(values: Raw, keys: Sequence[str], complaint: str) -> Raw:
    for key in keys:
        if key not in values:
            raise UsageError(f"{complaint} {key!r}.{suggest(key, values)}")
    return {key: value for key, value in values.items() if key not in keys}
