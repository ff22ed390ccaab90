"""Changes to model connections, and describing them without their secrets."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.protocol.wording import first_few
from pepe.supervisor.config.agents import MODEL_KEYS, locate, set_default
from pepe.supervisor.config.file import ConfigFile, Draft
from pepe.supervisor.config.parse import Raw, validate
from pepe.supervisor.config.secrets import forget_key_files, is_reference, is_secret_name, keep_in_file
from pepe.supervisor.config.view import Config, Connection, Project, Scope, handle_of, split_handle

_SHOWN_USERS = 10
_REQUIRED = {"base_url": "--base-url", "model": "--model"}


@dataclass(frozen=True)
class Description:
    """`api_key` says where the key is, never what it is. `source` is `config` or `environment`."""

    name: str
    model: str
    base_url: str
    api_key: str | None
    context_window: int
    max_tokens: int | None
    fallbacks: list[str]
    default: bool
    source: str


def describe(config: Config, connection: Connection, project: Project) -> Description:
    entry, default = connection.entry, None
    with suppress(UsageError):  # a default that names nothing must not hide the list that would mend it
        default = config.default_connection(project)
    address = re.sub(r"(?<=//)[^/]*@|\?.*|(?<=^exec:).*", "", entry.base_url, flags=re.DOTALL)
    return Description(
        name=connection.name,
        model=entry.model,
        base_url=address,
        api_key=whereabouts(entry.api_key) if entry.api_key else None,
        context_window=entry.context_window,
        max_tokens=entry.max_tokens,
        fallbacks=entry.fallbacks,
        default=connection is default,
        source="config" if connection.key else "environment",
    )


def owner_of(config: Config, handle: str, project: str | None = None) -> Project:
    """The project given by `--project`, or else by a handle's first part."""
    return config.project(split_handle(handle)[0] if project is None else project)


def preview(config: Config, name: str, fields: Mapping[str, Any]) -> Connection:
    """The connection that `save_connection` would make of these fields. Nothing is written."""
    draft = Draft({}, config)
    owner, name = locate(draft, "a model connection", name, None)
    handle = handle_of(owner.name, name)
    existing = config.find_connection(handle, owner)
    entry = _written(existing) if existing and existing.key and existing.name == handle else {}
    _apply(entry, fields)
    return Connection(handle, validate({"models": {handle: entry}}, config.path).models[handle])


def save_connection(
    file: ConfigFile,
    handle: str,
    fields: Mapping[str, Any],
    *,
    project: str | None = None,
    default: bool = False,
    only_new: bool = False,
) -> tuple[Connection, bool]:
    """Add a connection, or change only these fields; None unsets one. Returns it, and whether it is new."""
    kept: list[str] = []
    try:
        with file.edit() as draft:
            owner, name = locate(draft, "a model connection", handle, project)
            handle = handle_of(owner.name, name)
            if only_new and any(item.key and item.name.lower() == handle.lower() for item in draft.before.connections):
                raise UsageError(f"The connection {handle} already exists.")
            first = not any(item.key for item in draft.before.visible_connections(owner))
            existing = _own(draft.before, handle, owner)
            if owner is draft.before.project():
                _keep_ambient(draft, handle, fields)
            entry = draft.section("models", existing.key if existing and existing.key else handle)
            replaced = _secret_values(entry)
            _apply(entry, fields)
            _check(draft.before, owner, handle, entry, fields)
            given = [(entry, "api_key")] if fields.get("api_key") else []
            given += [
                (entry["headers"], name)
                for name, text in fields.get("headers", {}).items()
                if text and is_secret_name(name)
            ]
            for holder, key in given:
                if not is_reference(holder[key]):
                    # A fresh name, so that the old key stays in force unless the whole change is written.
                    holder[key] = keep_in_file(file.home, f"model.{handle}.{os.urandom(4).hex()}", holder[key].strip())
                    kept.append(holder[key])
            if default or first:
                set_default(draft, owner, "default_model", handle)
    except BaseException:
        forget_key_files(file.home, kept, {})
        raise
    forget_key_files(file.home, replaced, draft.raw)
    config = file.current()
    return config.connection(handle, config.project(owner.name)), not (existing and existing.key)


def choose_default(file: ConfigFile, handle: str, project: str | None = None) -> Connection:
    with file.edit() as draft:
        owner = owner_of(draft.before, handle, project)
        connection = draft.before.connection(handle, owner)
        if not connection.key:
            draft.section("models")[connection.name] = _written(connection)
        shadowed = draft.before.find_connection(connection.name, owner) is not connection
        set_default(draft, owner, "default_model", handle if shadowed else connection.name)
    return connection


def remove_connection(file: ConfigFile, handle: str, project: str | None = None) -> tuple[Connection, list[str]]:
    """Refuses while anyone depends on it. Returns it, and those who lose it as a fallback."""
    with file.edit() as draft:
        config, owner = draft.before, owner_of(draft.before, handle, project)
        connection = config.connection(handle, owner)
        if not connection.key:
            variables = f"{connection.name.upper()}_*"
            raise UsageError(f"The connection {connection.name} comes from the {variables} variables. Unset them.")
        if owner_of(config, connection.name) is not owner:
            raise UsageError(f"The connection {connection.name} is shared by all projects. Drop --project.")
        if users := [use for use in _users(config, connection) if use[0].agent or _has_others(config, use[0])]:
            raise UsageError(_in_use(connection, users))
        for scope, _ in _users(config, connection):
            del draft.entry(scope)["default_model"]
        changed = list(_drop_from_fallbacks(draft, connection))
        del draft.raw["models"][connection.key]
    forget_key_files(file.home, _secret_values(_written(connection)), draft.raw)
    return connection, changed


def _secret_values(entry: Raw) -> list[str]:
    return [value for value in (entry.get("api_key"), *(entry.get("headers") or {}).values()) if value]


def whereabouts(key: str) -> str:
    if key.startswith("file:") or re.fullmatch(r"\$\{\w+\}", key):
        return key
    return "exec:" if key.startswith("exec:") else "inline"


def _written(connection: Connection) -> Raw:
    return connection.entry.model_dump(exclude_unset=True, exclude_none=True)


def _apply(entry: Raw, fields: Mapping[str, Any]) -> None:
    for key, value in fields.items():
        if key == "headers":
            named = {name.lower() for name in value}
            others = {name: text for name, text in (entry.get(key) or {}).items() if name.lower() not in named}
            value = {**others, **{name: text for name, text in value.items() if text}}
        if value in (None, [], {}):
            entry.pop(key, None)
        else:
            entry[key] = value


def _own(config: Config, handle: str, owner: Project) -> Connection | None:
    found = config.find_connection(handle, owner)
    if not found or found.name.lower() != handle.lower():
        return None
    if found.name != handle:
        raise UsageError(f"{handle!r} differs only by case from the connection {found.name}. Use that spelling.")
    return found


def _keep_ambient(draft: Draft, handle: str, fields: Mapping[str, Any]) -> None:
    """A connection from the environment ends with the first global one, so write it down if it is still needed."""
    config = draft.before
    for ambient in (item for item in config.connections if not item.key):
        if ambient.name == handle:
            needed = "base_url" not in fields  # its key is not meant for another address
        else:
            held = [item.entry.fallbacks for items in (config.agents, config.connections) for item in items]
            spares = (name for names in (fields.get("fallbacks"), *held) for name in names or ())
            named = any(config.find_connection(name, config.project()) is ambient for name in spares)
            needed = named or any(_users(config, ambient))
        if needed:
            draft.section("models")[ambient.name] = _written(ambient)


def _check(config: Config, owner: Project, handle: str, entry: Raw, fields: Mapping[str, Any]) -> None:
    if missing := [flag for key, flag in _REQUIRED.items() if not entry.get(key)]:
        raise UsageError(f"The connection {handle} needs {' and '.join(missing)}. Or let `pepe setup` ask.")
    for name in fields.get("fallbacks") or ():
        if handle_of(*split_handle(name, owner.name)).lower() == handle.lower():
            raise UsageError(f"The connection {handle} cannot be its own fallback. Name another.")
        config.connection(name, owner)


def _users(config: Config, connection: Connection) -> Iterator[tuple[Scope, str]]:
    """The agents and scopes that name it as a model or as their default, each with the key that does."""
    naming = [
        *((Scope.of(agent), key, getattr(agent.entry, key)) for agent in config.agents for key in MODEL_KEYS),
        *((Scope(project), "default", project.entry.default_model) for project in config.projects),
        (Scope(), "default", config.document.default_model),
    ]
    for scope, key, name in naming:
        if name and config.find_connection(name, scope.project or config.project()) is connection:
            yield scope, key


def _has_others(config: Config, scope: Scope) -> bool:
    """Whether its conversations would move to another provider without anyone having chosen that."""
    return len(config.visible_connections(scope.project or config.project())) > 1


def _in_use(connection: Connection, users: list[tuple[Scope, str]]) -> str:
    roles = first_few([f"the {key} of {scope}" for scope, key in users], _SHOWN_USERS)
    first, key = users[0]
    command = f"agent set {first.agent.handle} {key} OTHER" if first.agent else f"model default OTHER{first.flags}"
    return f"The connection {connection.name} is {roles}. Choose another first, as in `pepe {command}`."


def _drop_from_fallbacks(draft: Draft, connection: Connection) -> Iterator[str]:
    config = draft.before
    holders = [
        *((f"agent {item.handle}", item.project, draft.entry(Scope.of(item))) for item in config.agents),
        *(
            (f"connection {item.name}", owner_of(config, item.name), draft.section("models", item.key))
            for item in config.connections
            if item.key and item is not connection
        ),
    ]
    for label, project, entry in holders:
        before = entry.get("fallbacks") or []
        after = [name for name in before if config.find_connection(name, project) is not connection]
        if after != before:
            entry["fallbacks"] = after
            yield label
