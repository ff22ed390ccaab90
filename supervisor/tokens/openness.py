"""Whether a server may answer without a token: on loopback, with no token made, and nothing of ours able to call it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from urllib.parse import urlsplit

from pepe.protocol.slots import BUILTIN, HARNESS
from pepe.sandbox.command import Backend
from pepe.supervisor.config.plugin_schema import McpEntry, PluginEntry
from pepe.supervisor.config.view import Config, Scope
from pepe.supervisor.web.addresses import Address, literal


@dataclass(frozen=True)
class Closure:
    """Why a token is needed. Any client is told the `cause`; `detail` has names, and is for the operator."""

    cause: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.cause} ({self.detail})" if self.detail else self.cause


def is_loopback(host: str) -> bool:
    """Without asking a resolver, whose answer a stranger may control."""
    address = _address(host)
    return address.is_loopback if address else host.lower().removesuffix(".") == "localhost"


def closure(config: Config, hosts: Iterable[str]) -> Closure | None:
    """None if a server that listens on these hosts is open."""
    if config.document.api_tokens:
        return Closure("tokens have been made")
    if config.document.server.require_token:
        return Closure("server.require_token is set")
    if not all(map(is_loopback, hosts)):
        return Closure("it listens beyond loopback")
    return _way_in(config)


@lru_cache(maxsize=2)
def _way_in(config: Config) -> Closure | None:
    ways = (("a sandbox", _sandboxes), ("a plugin", _plugins), ("an MCP server", _servers))
    return next((Closure(f"{what} can reach loopback", how) for what, find in ways for how in find(config)), None)


def _scopes(config: Config) -> Iterator[Scope]:
    return map(Scope.of, config.answering)


def _sandboxes(config: Config) -> Iterator[str]:
    for scope in _scopes(config):
        settings = config.sandbox(scope)
        if settings.backend in (Backend.HOST, Backend.WRAPPER):
            yield f"{scope} has the backend {settings.backend}"
        elif settings.network:  # a bridge too: Docker Desktop and rootless engines lead from it to the host's loopback
            yield f"the commands of {scope} have the network"


def _plugins(config: Config) -> Iterator[str]:
    own = ((name, project) for project in config.projects for name in project.entry.plugins)
    for name, project in (*((name, None) for name in config.document.plugins), *own):
        entry = config.plugin(name, project)
        if how := _escape(entry, granted=entry.installed is not None):
            yield f"{name} {how}"
    for scope in _scopes(config):
        if (harness := config.choose(scope, "slots", HARNESS.name, BUILTIN).value) != BUILTIN:
            yield f"the harness {harness} runs inside the supervisor"


def _servers(config: Config) -> Iterator[str]:
    for name, entry in config.document.mcp.items():
        if how := _escape(entry, granted=True):
            yield f"{name} {how}"
        elif entry.url and not entry.public_only and _may_be_local(entry.url):
            yield f"{name} has a URL that may lead there, and no public_only"


def _escape(entry: PluginEntry | McpEntry, *, granted: bool) -> str | None:
    if entry.allow_unconfined and _cannot_confine():
        return "runs unconfined"
    if not (granted and entry.grants):
        return None
    if entry.grants.sockets:
        return "is granted sockets"
    local = (host for host in entry.grants.private_hosts if _may_be_local(f"//{host}"))
    return next((f"is granted the private host {host}" for host in local), None)


def _may_be_local(url: str) -> bool:
    """Any name may resolve to loopback, and a reference may hold anything."""
    try:
        address = _address(urlsplit(url).hostname or "")
    except ValueError:
        return True
    return address is None or address.is_loopback or address.is_unspecified


def _address(host: str) -> Address | None:
    # inet_aton would stop at a blank, and take what came before it.
    address = literal(host) if host.split() == [host] else None
    return getattr(address, "ipv4_mapped", None) or address


@cache
def _cannot_confine() -> bool:
    from pepe.sandbox.confinement import policy

    return policy.obstacle() is not None
