"""An MCP server as a plugin: its code is our bridge, and its entry in the config gives its terms."""

import asyncio
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pepe.protocol.errors import ConfigError
from pepe.protocol.tools import MCP_PLUGIN
from pepe.supervisor.config.plugin_schema import McpEntry, SecretGrant
from pepe.supervisor.config.secrets import Secrets, is_reference, is_secret
from pepe.supervisor.plugins import mcp_program, source
from pepe.supervisor.plugins.terms import Terms, fingerprint, granted_to_server

HANDSHAKE_MS = 30_000
_BRIDGE = str(Path(__file__).resolve().parents[1] / "mcp")
_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class ServerTerms:
    """`env` has the values of a stdio server's variables, and is None for a server at a URL."""

    terms: Terms
    env: dict[str, str] | None


def source_of(plugin: str, entry: McpEntry) -> source.Source:
    """Its revision follows the entry, the program and its script, so that an edit takes effect on the next call."""
    stamps = []
    for path in filter(None, (entry.command, mcp_program.script_in(entry.args))):
        with suppress(OSError):
            if os.path.isfile(path):
                stamps.append(source.at(plugin, path).revision)
    return source.Source(plugin, _BRIDGE, fingerprint([granted_to_server(entry), stamps]))


async def terms_for(plugin: str, entry: McpEntry, secrets: Secrets) -> ServerTerms:
    """Raises PepeError for a secret that has no value, or a program that is not there."""
    # "mcp.NAME" is also where the entry stands in the config.
    if entry.url:
        # Only to fail early, with the reference's name: the values are put into each request as it goes out.
        for name, value in entry.headers.items():
            if is_reference(value):
                await secrets.resolve(value, f"{plugin}.headers.{name}")
        return ServerTerms(
            _remote(plugin, entry, await secrets.resolve(entry.url, f"{plugin}.url", secret=False)), None
        )
    env = {
        name: await secrets.resolve(value, f"{plugin}.env.{name}") if is_secret(name, value) else value
        for name, value in entry.env.items()
    }
    return ServerTerms(await asyncio.to_thread(_local, plugin, entry), env)


def reworded(detail: str, plugin: str) -> str:
    """A failure's remedy, with the command that is for servers in place of those for plugins."""
    commands = rf"pepe plugin (?:grant|install) (?:{re.escape(plugin)}|{re.escape(_BRIDGE)})"
    return re.sub(commands, f"pepe mcp add {plugin.removeprefix(MCP_PLUGIN)}", detail)


def _local(plugin: str, entry: McpEntry) -> Terms:
    assert entry.command
    argv, grants = mcp_program.locate(entry.command, entry.args), entry.grants
    readable = mcp_program.program_paths(argv) if entry.program_paths is None else entry.program_paths
    settings = {
        "argv": argv,
        "env": list(entry.env),
        "path": mcp_program.search_path(argv[0], readable),
        "python": os.path.realpath(sys.executable),
        "granted": [name for name in ("sockets", "exec") if getattr(grants, name)],
        "allow_unconfined": entry.allow_unconfined,
    }
    # Most servers keep state and expect to be the only one of their kind.
    implied = {"read_paths": [*grants.read_paths, *readable], "max_workers": grants.max_workers or 1}
    return _terms(plugin, entry, implied, settings, {})


def _remote(plugin: str, entry: McpEntry, url: str) -> Terms:
    try:
        parts = urlsplit(url)
        name, port = (parts.hostname or "").encode("idna").decode(), parts.port or _PORTS[parts.scheme]
    except (KeyError, ValueError):
        name = ""
    if not name or "*" in name or parts.username or parts.password:
        raise ConfigError(f"{plugin}.url must be an http or https URL with a host. Give a login as a header.")
    hosts = [f"[{name}]:{port}" if ":" in name else f"{name}:{port}"]
    bindings = {header: value for header, value in entry.headers.items() if is_secret(header, value)}
    implied = {
        # An operator who wrote the URL has named its host, whatever its address or scheme.
        "hosts": hosts,
        "private_hosts": [] if entry.public_only else hosts,
        "plain_http_hosts": hosts if parts.scheme == "http" else [],
        "secrets": {header: SecretGrant.model_construct(hosts=hosts, header=header) for header in bindings},
    }
    plain = {header: value for header, value in entry.headers.items() if header not in bindings}
    return _terms(plugin, entry, implied, {"url": url, "headers": plain, "secret_headers": list(bindings)}, bindings)


def _terms(
    plugin: str, entry: McpEntry, implied: dict[str, Any], settings: dict[str, Any], bindings: dict[str, str]
) -> Terms:
    grants = entry.grants.model_copy(update={**implied, "startup_ms": entry.grants.startup_ms or HANDSHAKE_MS})
    settings = {"server": plugin.removeprefix(MCP_PLUGIN), **settings}
    return Terms(plugin, grants, settings, bindings, None, entry.allow_unconfined)
