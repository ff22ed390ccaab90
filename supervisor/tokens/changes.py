"""Making and revoking tokens. No chat tool is given these."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from pepe.protocol.errors import ConfigError, UsageError, suggest
from pepe.protocol.text import well_formed
from pepe.supervisor.config.file import ConfigFile, Draft, Guard, unguarded
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.secrets import API_TOKEN
from pepe.supervisor.config.values import NAME
from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.tokens import ring
from pepe.supervisor.tokens.ring import Token

LABEL_CHARACTERS = 200
_PREFIX_CHARACTERS = 9
_STAYS_CLOSED = (
    "That was the last token. The server still needs one, so it now refuses everyone: `pepe token add` makes another."
    " For open access on loopback, take server.require_token out of the config."
)


@dataclass(frozen=True)
class Issued:
    """`secret` is stored nowhere. `first` says that clients which had no token may now need one."""

    token: Token
    secret: str
    first: bool


@dataclass(frozen=True)
class Revoked:
    id: str
    warnings: list[str]


def add_token(
    file: ConfigFile, *, project: str | None = None, agent: str | None = None, label: str = "", guard: Guard = unguarded
) -> Issued:
    label = " ".join(well_formed(label).split())
    if len(label) > LABEL_CHARACTERS:
        raise UsageError(f"The label is over {LABEL_CHARACTERS} characters. Shorten it.")
    secret = _new_secret()
    with file.edit(guard) as draft:
        config = draft.before
        scope, id_ = config.scope(agent, project), _new_id(file.home, config)
        draft.entry(scope)  # stores the id that it is bound to
        fields = {
            "hash": ring.digest(secret),
            "prefix": secret[:_PREFIX_CHARACTERS],
            "project": scope.project and scope.project.id,
            "agent": scope.agent and scope.agent.id,
            "label": label,
            "created": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        draft.section("api_tokens")[id_] = {key: value for key, value in fields.items() if value}
        token = ring.standing(file.home, file.outcome(draft), id_)
    assert token
    return Issued(token, secret, not (config.document.api_tokens or config.document.server.require_token))


def revoke_token(file: ConfigFile, reference: str, *, guard: Guard = unguarded) -> Revoked:
    """By its id, or by the token itself. It takes effect even where the config cannot be written."""
    reference = reference.strip()
    if not (file.home.root.is_dir() or os.path.exists(file.home.config)):
        raise UsageError(f"There are no tokens, since {file.home.root} does not exist. Is PEPE_HOME right?")
    try:
        if not os.path.exists(file.home.config):
            raise ConfigError(f"{file.home.config} does not exist.")
        config = ConfigFile(file.home).written()
    except ConfigError as error:
        raise ConfigError(f"{error} {_revoke_unseen(file, reference, guard)}") from None
    guard(config)
    id_ = _named(config, reference)
    entries = config.document.api_tokens
    copies = [other for other, entry in entries.items() if entry.hash == entries[id_].hash]
    noted = _note(file.home, copies)
    try:
        with file.edit() as draft:
            warnings = _drop(draft, copies)
    except ConfigError as error:
        if not noted:
            raise ConfigError(f"{error} The token {id_} is NOT revoked.") from None
        warnings = [f"{error} Servers refuse the token all the same, but its entry is still there."]
    return Revoked(id_, warnings)


def drop_tokens(draft: Draft, home: Home, owner: Agent | Project) -> list[str]:
    """Those of an agent or a project that is being removed. Returns warnings."""
    inside = draft.before.agents_of(owner) if isinstance(owner, Project) else []
    going = {owner.id, *(agent.id for agent in inside)}
    ids = [id_ for id_, entry in draft.before.document.api_tokens.items() if {entry.project, entry.agent} & going]
    if not ids:
        return []
    draft.steps.append(_noted_once_written(home, ids))
    return [f"Its tokens were revoked: {', '.join(ids)}.", *_drop(draft, ids)]


def _drop(draft: Draft, ids: list[str]) -> list[str]:
    """Taking one client's access away must not give everyone access."""
    for id_ in ids:
        draft.section("api_tokens").pop(id_, None)
    if draft.before.document.api_tokens.keys() - set(ids):
        return []
    del draft.raw["api_tokens"]
    draft.section("server")["require_token"] = True
    return [_STAYS_CLOSED]


def _note(home: Home, ids: list[str]) -> bool:
    """Outside the config, for a server that is on its last good one, and for the day an old copy is put back."""
    with suppress(OSError, ConfigError):
        folder, owner = home.make(home.revoked_tokens), home.root.stat()
        for id_ in ids:
            os.close(os.open(folder / id_, os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600))
        if os.geteuid() == 0:  # under sudo, or the owner's server could not look into it
            for path in (folder, *(folder / id_ for id_ in ids)):
                os.lchown(path, owner.st_uid, owner.st_gid)
        return True
    return False


@contextmanager
def _noted_once_written(home: Home, ids: list[str]) -> Iterator[None]:
    yield
    _note(home, ids)


def _revoke_unseen(file: ConfigFile, reference: str, guard: Guard) -> str:
    """With no config to look it up in. Returns what came of it."""
    if guard is not unguarded:
        guard(file.written())
    is_id = NAME.fullmatch(reference) and not reference.startswith("pepe_")
    if is_id and _note(file.home, [reference]):
        return (
            f"Servers now refuse any token with the id {reference}, but that id could not be checked."
            " Mend the config, then run this again."
        )
    return "The token is NOT revoked. Mend the config, or revoke it by its id."


def _named(config: Config, reference: str) -> str:
    entries = config.document.api_tokens
    if found := reference if reference in entries else ring.find(config, reference):
        return found
    if reference.startswith("pepe_") and len(reference) > _PREFIX_CHARACTERS:
        raise UsageError("That is none of this installation's tokens. See `pepe token list`.")
    meant = [id_ for id_, entry in entries.items() if reference and reference in (entry.label, entry.prefix)]
    near = f" Did you mean {meant[0]!r}?" if len(meant) == 1 else suggest(reference, entries)
    raise UsageError(f"There is no token with the id {reference!r}.{near} See `pepe token list`.")


def _new_secret() -> str:
    while not API_TOKEN.fullmatch(secret := f"pepe_{secrets.token_urlsafe(24)}"):
        continue
    return secret


def _new_id(home: Home, config: Config) -> str:
    while (id_ := secrets.token_hex(4)) in config.document.api_tokens or (home.revoked_tokens / id_).exists():
        continue
    return id_
