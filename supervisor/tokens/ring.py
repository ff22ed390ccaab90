"""The tokens of one config: which one a client holds, and what it reaches."""

import hashlib
import hmac
import os
from dataclasses import dataclass
from functools import lru_cache

from pepe.supervisor.config.home import Home
from pepe.supervisor.config.server_schema import TokenEntry
from pepe.supervisor.config.view import Config, Scope

_INDEXED_DIGITS = 8


@dataclass(frozen=True)
class Token:
    """With a `fault` it reaches nothing, whatever its scope. It still keeps open access off."""

    id: str
    entry: TokenEntry
    scope: Scope
    fault: str | None = None


def digest(secret: str) -> str:
    """A token is 192 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def find(config: Config, secret: str) -> str | None:
    """The id of the token. The index gives away no more than the start of a hash."""
    wanted, entries = digest(secret), config.document.api_tokens
    near = _index(config).get(wanted[:_INDEXED_DIGITS], ())
    return next((id_ for id_ in near if hmac.compare_digest(entries[id_].hash, wanted)), None)


def standing(home: Home, config: Config, id_: str) -> Token | None:
    """Its project and agent count only by id: a name could pass to another."""
    if (entry := config.document.api_tokens.get(id_)) is None:
        return None
    project = config.find_project(entry.project) if entry.project else None
    agent = config.find_agent(entry.agent, project) if entry.agent else None
    fault = None
    if os.path.lexists(home.revoked_tokens / id_):
        fault = "it has been revoked"
    elif entry.project != (project and project.id):
        fault = f"no project has the id {entry.project}"
    elif entry.agent != (agent and agent.id):
        fault = f"no agent{' of its project' if project else ''} has the id {entry.agent}"
    elif stray := [key for key in entry.model_extra or () if not key.startswith(("$", "_", "//"))]:
        fault = f"its key {stray[0]!r} is unknown, and may have been meant to narrow it"
    return Token(id_, entry, Scope.of(agent) if agent else Scope(project), fault)


def tokens(home: Home, config: Config) -> list[Token]:
    return [token for id_ in config.document.api_tokens if (token := standing(home, config, id_))]


@lru_cache(maxsize=2)
def _index(config: Config) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for id_, entry in config.document.api_tokens.items():
        index.setdefault(entry.hash[:_INDEXED_DIGITS], []).append(id_)
    return index
