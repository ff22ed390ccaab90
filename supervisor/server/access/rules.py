"""Who is let in: the holder of a token, or without one a program that the operator runs on this machine."""

import os
import re
from functools import partial

from starlette.requests import HTTPConnection

from pepe.protocol.text import one_line
from pepe.supervisor.config.secrets import API_TOKEN
from pepe.supervisor.config.server_schema import ServerEntry
from pepe.supervisor.server.access import peer
from pepe.supervisor.server.passes import Pass
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.server.site import Site, site_of
from pepe.supervisor.tokens import ring
from pepe.supervisor.tokens.openness import closure, is_loopback
from pepe.supervisor.web.addresses import is_listed

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_OF_A_PROXY = re.compile(
    r"forwarded|via|cdn-loop|x-forwarded-.*|x-original-.*|x-envoy-.*|tailscale-.*|.*-(?:real|client|connecting)-ip"
)
_OF_TOKENS = re.compile(r'"api_tokens"|"require_token"\s*:\s*true')
_NEW_TOKEN = "The operator makes one with `pepe token add`"
_SHOWN_CHARACTERS = 100


def admit(connection: HTTPConnection, secret: str | None) -> Pass:
    """Raises Refusal."""
    site = site_of(connection)
    config = site.services.file.current()
    if secret and (id_ := ring.find(config, secret)):
        token = ring.standing(site.services.file.home, config, id_)
        if token is None or token.fault:
            raise _invalid()
        _check_listed(connection, config.document.server)
        project, agent = token.scope.project, token.scope.agent
        check = partial(_check_token, site, token)
        return Pass(f"token:{id_}", check, project.id if project else None, agent.id if agent else None)
    # OpenAI's clients insist on some key, so open access overlooks one that is not in our shape.
    if secret and API_TOKEN.search(secret):
        raise _invalid()
    try:
        _check_open(site)
        _check_direct(connection)
    except Refusal as refusal:
        if secret and refusal.status == 401:
            raise _unauthorised("invalid_api_key", f"The key that was sent is no token. {refusal}") from None
        raise
    return Pass("open", partial(_check_open, site))


def is_listed_origin(connection: HTTPConnection, server: ServerEntry) -> bool:
    return connection.headers.get("origin") in server.origins


def unlisted_origin(connection: HTTPConnection) -> Refusal:
    origin = one_line(connection.headers.get("origin", "a web page"), _SHOWN_CHARACTERS)
    remedy = "A page needs its origin in server.origins, and a token from `pepe token add`"
    return Refusal(403, "origin_not_allowed", f"Requests from {origin} are not allowed. {remedy}.")


def _check_token(site: Site, admitted: ring.Token) -> None:
    file = site.services.file
    now = ring.standing(file.home, file.current(), admitted.id)
    if now is None or now.fault or _terms(now) != _terms(admitted):
        raise _invalid()


def _terms(token: ring.Token) -> tuple[str | None, ...]:
    return token.entry.hash, token.entry.project, token.entry.agent


def _check_open(site: Site) -> None:
    file = site.services.file
    if closed := closure(file.current(), (host for host, _ in site.addresses)):
        raise _needs_token(f"{closed.cause}{' (see `pepe doctor`)' if closed.detail else ''}")
    # The file may have broken after its first token was made, and before we had read that.
    if _OF_TOKENS.search(file.broken):
        raise _needs_token("its config is broken, and may ask for one (see `pepe doctor`)")


def check_host(connection: HTTPConnection, server: ServerEntry) -> None:
    host = _host(connection)
    if server.hosts and not (is_loopback(host) or is_listed(host, server.hosts)):
        raise _wrong_host(connection, "The operator can add it to server.hosts")


def _check_listed(connection: HTTPConnection, server: ServerEntry) -> None:
    check_host(connection, server)
    if _is_from_a_page(connection) and not is_listed_origin(connection, server):
        raise unlisted_origin(connection)


def _check_direct(connection: HTTPConnection) -> None:
    headers, scope = connection.headers, connection.scope
    if not (connection.client and is_loopback(connection.client.host)):
        raise _needs_token("the request comes from another machine")
    if forwarding := next(filter(_OF_A_PROXY.fullmatch, headers), None):
        raise _needs_token(f"the header {one_line(forwarding, _SHOWN_CHARACTERS)} shows that a proxy sent the request")
    if not is_loopback(_host(connection)):
        raise _wrong_host(connection, "Call it as localhost, or with a token from `pepe token add`")
    if _is_from_a_page(connection) or headers.get("sec-fetch-site", "none") != "none":
        raise unlisted_origin(connection)
    if scope["http_version"] == "1.0":
        raise _needs_token("the request is in HTTP/1.0, as a proxy sends it")
    if peer.KNOWN_HERE and (user := peer.owner(scope["client"], scope["server"])) != os.geteuid():
        unknown = "the kernel does not say which user sent the request"
        raise _needs_token(unknown if user is None else "the request comes from another user, or through a proxy")
    # A page can send the other types, or none, without asking first.
    kind = headers.get("content-type", "").partition(";")[0].strip().lower()
    if scope.get("method") == "POST" and kind != "application/json":
        raise Refusal(415, "unsupported_media_type", "Send the header `Content-Type: application/json`.")


def _is_from_a_page(connection: HTTPConnection) -> bool:
    """Some WebSocket libraries give the server itself as their origin. A page cannot hide its browser as they do."""
    headers = connection.headers
    if (origin := headers.get("origin")) is None:
        return False
    own = connection.scope["type"] == "websocket" and origin.partition("://")[2] == headers.get("host")
    return not own or "Mozilla" in headers.get("user-agent", "")


def _host(connection: HTTPConnection) -> str:
    """Without its port, or "" unless there is just one, and that well formed."""
    found = _HOST.fullmatch(",".join(connection.headers.getlist("host")).lower())
    return (found[1] or found[2]) if found else ""


def _wrong_host(connection: HTTPConnection, remedy: str) -> Refusal:
    host = one_line(connection.headers.get("host", ""), _SHOWN_CHARACTERS)
    return Refusal(403, "host_not_allowed", f"This server does not answer to the host {host!r}. {remedy}.")


def _needs_token(cause: str) -> Refusal:
    said = f"This server needs a token, since {cause}. {_NEW_TOKEN}; send it as `Authorization: Bearer TOKEN`."
    return _unauthorised("token_required", said)


def _invalid() -> Refusal:
    return _unauthorised("invalid_api_key", f"The token is unknown or has been revoked. {_NEW_TOKEN}.")


def _unauthorised(code: str, message: str) -> Refusal:
    refusal = Refusal(401, code, message)
    refusal.headers["WWW-Authenticate"] = "Bearer"
    return refusal
