"""The changes to channels that the commands, the chat tool and the dashboard share.

Each validates under the config's lock, and takes a `guard` that runs there first. Those that are not async block.
"""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.channels import settings
from pepe.supervisor.config.agents import locate, write_fields
from pepe.supervisor.config.channel_schema import ChannelEntry
from pepe.supervisor.config.file import ConfigFile, Draft, Guard, unguarded
from pepe.supervisor.config.names import check_inside, peer
from pepe.supervisor.config.parse import Raw
from pepe.supervisor.config.secrets import Secrets, forget_key_files, is_reference, keep_in_file
from pepe.supervisor.config.view import Channel, Config, Project, Scope, handle_of, split_handle
from pepe.supervisor.platforms.adapter import Setting
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.channel_records import ChannelRecords

FIELDS = tuple(key for key in ChannelEntry.model_fields if key not in ("id", "provider", "config"))


@dataclass(frozen=True)
class Change:
    """`fields` are keys of the entry, and None unsets one. `settings` are keys of its `config`, and "" unsets one.

    A setting is taken for the operator's own text: a reference in it will be resolved.
    """

    fields: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)

    @property
    def given(self) -> dict[str, str]:
        return {key: value.strip() for key, value in self.settings.items()}


@dataclass(frozen=True)
class Added:
    """`secret` is one that was made for it. It cannot be asked for later."""

    channel: Channel
    secret: str | None


def find(config: Config, reference: str, project: str | None = None) -> Channel:
    """By its handle or id, or by its name in the project."""
    owner = config.project(split_handle(reference)[0] if project is None else project)
    check_inside(config, reference, owner)
    if found := config.find_channel(reference, owner) or (project is None and config.channel_by_id(reference)):
        return found
    known = [one for one in config.channels if project is None or one.project is owner]
    near = next((f" Did you mean {one.handle!r}?" for one in known if one.name.lower() == reference.lower()), None)
    near = near or suggest(reference, (one.handle for one in known))
    raise UsageError(f"There is no channel {reference!r}.{near} See `pepe channel list --all`.")


async def add(
    services: Services,
    provider: str,
    name: str,
    change: Change,
    *,
    project: str | None = None,
    guard: Guard = unguarded,
) -> Added:
    """Unless `name` or `project` says otherwise, it belongs to its agent's project."""
    config, agent = services.file.current(), change.fields.get("agent")
    if not agent:
        raise UsageError("A channel needs the agent that answers on it. Name one with --agent.")
    if project is None:
        project = split_handle(name)[0] if "/" in name else config.agent(agent).project.id
    declared = await settings.declared_by(services, config.project(project), provider)
    secret = (
        settings.made_secret() if settings.is_made(provider, "secret") and "secret" not in change.settings else None
    )
    if secret:
        change = Change(change.fields, {**change.settings, "secret": secret})

    def edit() -> Channel:
        with _editing(services.file, guard) as (draft, kept):
            owner, bare = locate(draft, "a channel", name, project)
            if taken := draft.before.find_channel(bare, owner) or draft.before.channel_by_id(bare):
                raise UsageError(f"The channel {taken.handle} already exists. `pepe channel set` changes it.")
            entry = draft.section("channels", handle_of(owner.name, bare))
            entry.update(id=f"c_{os.urandom(4).hex()}", provider=provider)
            settings.check_given(provider, declared, change.given)
            _require(provider, declared, settings.missing(declared, change.given))
            return _apply(services.file, draft, kept, entry, owner, change, declared)

    return Added(await asyncio.to_thread(edit), secret)


async def update(
    services: Services, name: str, change: Change, *, project: str | None = None, guard: Guard = unguarded
) -> Channel:
    """Only what is given. Returns the channel as it is now."""
    seen = find(services.file.current(), name, project)
    declared = await settings.declared_by(services, seen.project, seen.provider) if change.settings else ()
    settings.check_given(seen.provider, declared, change.given)
    _require(seen.provider, declared, [key for key in settings.missing(declared, change.given) if key in change.given])

    def edit() -> Channel:
        with _editing(services.file, guard) as (draft, kept):
            channel = find(draft.before, seen.id)
            return _apply(services.file, draft, kept, draft.channel(channel), channel.project, change, declared)

    return await asyncio.to_thread(edit)


def allow(
    file: ConfigFile, name: str, key: str, id_: str, *, project: str | None = None, guard: Guard = unguarded
) -> Channel:
    """`key` is one of `settings.LISTS`."""
    with _editing(file, guard) as (draft, kept):
        channel = find(draft.before, name, project)
        change = Change({key: [*getattr(channel.entry, key), id_]})
        return _apply(file, draft, kept, draft.channel(channel), channel.project, change)


def disallow(
    file: ConfigFile, name: str, key: str, id_: str, *, project: str | None = None, guard: Guard = unguarded
) -> Channel:
    """A sender stops being an approver too, since approvers are let in."""
    with _editing(file, guard) as (draft, kept):
        channel = find(draft.before, name, project)
        keys = (key, "approvers") if key == "allowed_senders" else (key,)
        lists = {key: getattr(channel.entry, key) for key in keys}
        if not any(id_ in ids for ids in lists.values()):
            id_ = settings.checked_id(channel.provider, key, id_)
        if not (left := {key: [one for one in ids if one != id_] for key, ids in lists.items() if id_ in ids}):
            raise UsageError(f"{id_!r} is not among the {key} of {channel.handle}. See `pepe channel show`.")
        return _apply(file, draft, kept, draft.channel(channel), channel.project, Change(left))


async def remove(services: Services, name: str, *, project: str | None = None, guard: Guard = unguarded) -> Channel:
    """With its key files, its contacts and the messages that wait. Its sessions are the agent's, and stay."""

    def edit() -> Channel:
        with _editing(services.file, guard) as (draft, _):
            channel = find(draft.before, name, project)
            draft.channel(channel)
            del draft.raw["channels"][channel.key]
            if channel.id == draft.before.derived_channel_id(channel.project, channel.provider, channel.name):
                draft.raw["retired_ids"] = [*draft.before.document.retired_ids, channel.id]
        return channel

    channel = await asyncio.to_thread(edit)
    await ChannelRecords(services.database).forget(channel.id)
    return channel


@contextmanager
def _editing(file: ConfigFile, guard: Guard) -> Iterator[tuple[Draft, list[str]]]:
    """The list takes the references of new key files. No key file outlives its last mention."""
    kept: list[str] = []
    try:
        with file.edit(guard) as draft:
            yield draft, kept
    except BaseException:
        forget_key_files(file.home, kept, {})
        raise
    before = (value for channel in draft.before.channels for value in channel.entry.config.values())
    forget_key_files(file.home, before, draft.raw)


def _require(provider: str, declared: Sequence[Setting], lacking: Sequence[str]) -> None:
    if lacking:
        flags = " and ".join(settings.how_to_give(provider, key) for key in lacking)
        helps = "".join(f"\n  {one.key}: {one_line(one.help, 200)}" for one in declared if one.key in lacking)
        raise UsageError(f"A channel on {provider} needs {flags}.{helps}")


def _apply(
    file: ConfigFile,
    draft: Draft,
    kept: list[str],
    entry: Raw,
    owner: Project,
    change: Change,
    declared: Sequence[Setting] = (),
) -> Channel:
    write_fields(entry, _checked(draft, entry, owner, change.fields))
    if given := change.given:
        entry["config"] = {key: value for key, value in {**(entry.get("config") or {}), **given}.items() if value}
    for key, value in given.items():
        if value and not is_reference(value) and settings.holds_a_secret(declared, key, value):
            # A fresh name, so that the old secret stays in force unless the whole change is written.
            kept.append(keep_in_file(file.home, f"channel.{entry['id']}.{os.urandom(4).hex()}", value))
            entry["config"][key] = kept[-1]
    after = file.outcome(draft)
    channel = find(after, entry["id"])
    if change.fields.get("enabled") and after.agent_on(channel) is None:
        raise UsageError(f"Its agent is gone. Choose one first: `pepe channel set {channel.handle} --agent AGENT`.")
    if "bot_token" in given and (twin := settings.twin_of(Secrets(file.home), after, channel)):
        raise UsageError(f"The channel {twin.handle} has this token already, and a bot can serve only one channel.")
    return channel


def _checked(draft: Draft, entry: Raw, owner: Project, fields: Mapping[str, Any]) -> Raw:
    checked = dict(fields)
    for key, value in fields.items():
        if key not in FIELDS:
            raise UsageError(f"A channel has no field {key!r}.{suggest(key, FIELDS)}")
        if key in settings.LISTS and value:
            held = set(map(str, entry.get(key) or ()))
            ids = (one if one in held else settings.checked_id(entry["provider"], key, one) for one in value)
            checked[key] = list(dict.fromkeys(ids))
    if "agent" in fields:
        agent = peer(draft.before, fields["agent"] or "", owner)
        draft.entry(Scope.of(agent))  # a stand-in would end with the project's first agent
        checked["agent"] = agent.name
    return checked
