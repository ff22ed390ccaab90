"""Tokens and access as the operator is shown them. No hash is in any of it."""

from collections.abc import Iterator, Sequence
from typing import Any

from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Config
from pepe.supervisor.tokens.openness import closure, is_loopback
from pepe.supervisor.tokens.ring import Token, tokens

Note = tuple[str, str]
"""A level, `ok` or `warning`, and a text."""


def describe_token(token: Token) -> dict[str, Any]:
    """`project` and `agent` are today's names, or the ids as written if nothing has them."""
    entry, scope = token.entry, token.scope
    return {
        "id": token.id,
        "prefix": entry.prefix,
        "label": entry.label,
        "project": scope.project.name if scope.project else entry.project,
        "agent": scope.agent.handle if scope.agent else entry.agent,
        "created": entry.created,
        "fault": token.fault,
    }


def access_notes(home: Home, config: Config, hosts: Sequence[str]) -> Iterator[Note]:
    """Whether a server that listens on these hosts is open or needs a token, and why."""
    known = tokens(home, config)
    if (closed := closure(config, hosts)) is None:
        yield "ok", "open without a token, to programs on this machine. Before you add a proxy: `pepe token add`"
    elif working := sum(token.fault is None for token in known):
        yield "ok", f"a token is needed, since {closed}. `pepe token list` shows the {working} in force"
    else:
        yield "warning", f"every request is refused: a token is needed, since {closed}. Make one: `pepe token add`"
    for token in (token for token in known if token.fault):
        yield "warning", f"the token {token.id} is refused: {token.fault}. To remove it: `pepe token revoke {token.id}`"
    if outer := [host for host in hosts if not is_loopback(host)]:
        yield "warning", f"on {outer[0]}, tokens cross the network in clear unless a proxy in front ends TLS"
