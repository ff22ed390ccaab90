"""Secret references (`${VAR}`, `file:PATH`, `exec:COMMAND`), and masking the values behind them."""

import asyncio
import json
import os
import re
import signal
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

from pepe.protocol.encoding import decode
from pepe.protocol.errors import ConfigError
from pepe.protocol.secret_names import is_secret_name as is_secret_name
from pepe.protocol.secret_names import is_secret_setting
from pepe.supervisor.config.file import replace_file
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.parse import Raw
from pepe.supervisor.config.plugin_schema import PluginTerms
from pepe.supervisor.config.view import Config

MASK = "[secret]"
API_TOKEN = re.compile(r"pepe_(?=[\w-]{0,31}[A-Z])[\w-]{32}", re.ASCII)
"""We hold only their hashes, so tokens are known by shape. The capital sets them apart from names, as of metrics."""
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_OUR_FILE = re.compile(
    r"file:(secrets/(?:(?:model|channel)\.[\w.-]+\.[0-9a-f]{8}|plugin\.[\w-]+\.[0-9a-f]{8}\.[\w-]+))"
)
# Local servers take placeholders such as "ollama" for a key; masking those would garble ordinary text.
_SHORTEST_MASKED = 8
_FILE_BYTES = 65_536
_EXEC_SECONDS = 30
_EXEC_CACHE_SECONDS = 300


class UnsetSecret(ConfigError):
    """A reference has no value behind it."""


def is_reference(value: str) -> bool:
    return value.startswith(("file:", "exec:")) or bool(VARIABLE.search(value))


def is_secret(name: str, value: str) -> bool:
    """Whether a header or variable, as the operator wrote it, is to be treated as a secret."""
    return is_reference(value) or is_secret_setting(name)


def secret_fields(config: Config) -> Iterator[tuple[str, str]]:
    """The place and the written value of each field that holds a secret or refers to one."""
    for connection in config.connections:
        if connection.entry.api_key:
            yield f"models.{connection.name}.api_key", connection.entry.api_key
        for header, value in connection.entry.headers.items():
            if is_reference(value) or is_secret_name(header):
                yield f"models.{connection.name}.headers.{header}", value
    holders: dict[str, Mapping[str, PluginTerms]] = {"": config.document.plugins}
    holders |= {f"projects.{project.name}.": project.entry.plugins for project in config.projects}
    for place, plugins in holders.items():
        for plugin, entry in plugins.items():
            yield from ((f"{place}plugins.{plugin}.secrets.{name}", value) for name, value in entry.secrets.items())
    for channel in config.channels:
        yield from _secret_in(f"channels.{channel.handle}.config", channel.entry.config)
    for server, written in config.document.mcp.items():
        yield from _secret_in(f"mcp.{server}.env", written.env)
        yield from _secret_in(f"mcp.{server}.headers", written.headers)
        if written.url and is_reference(written.url):
            yield f"mcp.{server}.url", written.url


def _secret_in(place: str, values: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    return ((f"{place}.{name}", value) for name, value in values.items() if is_secret(name, value))


@lru_cache(maxsize=2)
def secret_variables(config: Config) -> frozenset[str]:
    """The environment variables that the config's secrets refer to."""
    return frozenset(name for _, value in secret_fields(config) for name in VARIABLE.findall(value))


def keep_in_file(home: Home, name: str, value: str) -> str:
    """Store a secret in a file of mode 0600 in the home, and return the reference to it."""
    if found := re.fullmatch(r"\$([A-Z_][A-Z0-9_]*)", value):
        raise ConfigError(f"That looks like a variable's name, not a secret. Write '${{{found[1]}}}', with braces.")
    relative = f"{home.make(home.secrets).name}/{name.replace('/', '.')}"
    replace_file(home.root / relative, f"{value}\n".encode())
    return f"file:{relative}"


def forget_key_files(home: Home, references: Iterable[str], after: Raw) -> None:
    """Delete the files behind these references, if Pepe made them and the config no longer refers to them."""
    left = json.dumps(after)
    for value in references:
        if (found := _OUR_FILE.fullmatch(value)) and found[1] not in left:
            (home.root / found[1]).unlink(missing_ok=True)


class Secrets:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._known: list[str] = []
        self._learnt_from: Config | None = None
        self._printed: dict[str, tuple[float, str | UnsetSecret]] = {}
        self._running: dict[str, asyncio.Lock] = {}

    async def resolve(self, value: str, place: str, *, secret: bool = True) -> str:
        """The value behind a reference, or a literal as it is. Only for text that the operator wrote.

        Without `secret` it is a URL, of which only a password and key-like parameters are secret.
        """
        is_command = value.startswith("exec:")
        resolved = await self._printed_by(value[5:], place) if is_command else self._look_up(value, place)
        if secret:
            self._learn_field(value, resolved)
        else:
            self._learn_url(resolved)
        return resolved

    def peek(self, value: str) -> str:
        """The value behind a reference, to compare it. One that is unset or takes a command stays as written."""
        with suppress(UnsetSecret):
            return value if value.startswith("exec:") else self._look_up(value, "")
        return value

    def learn_from(self, config: Config) -> None:
        """Know the config's secrets ahead of their use, as far as that runs no command. Once for each config."""
        if config is self._learnt_from:
            return
        self._learnt_from = config
        for place, value in secret_fields(config):
            if not value.startswith("exec:"):
                with suppress(UnsetSecret):
                    self._learn_field(value, self._look_up(value, place))
        for connection in config.connections:
            with suppress(UnsetSecret):
                self._learn_url(self._look_up(connection.entry.base_url, "base_url"))
        for name in config.document.secrets.expose_env:
            self.learn(os.environ.get(name, ""))

    def learn(self, secret: str) -> None:
        if len(secret) >= _SHORTEST_MASKED and secret not in self._known:
            spellings = {*self._known, secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1]}
            self._known = sorted(spellings, key=len, reverse=True)

    def mask(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, MASK)
        return API_TOKEN.sub(MASK, text) if "pepe_" in text else text

    def _learn_field(self, written: str, resolved: str) -> None:
        self.learn(resolved.removeprefix("Bearer "))
        for name in VARIABLE.findall(written):
            self.learn(os.environ.get(name, "").strip())

    def _learn_url(self, url: str) -> None:
        if "@" not in url and "?" not in url:
            return
        with suppress(ValueError):
            parts = urlsplit(url)
            self.learn(parts.password or "")
            for name, value in parse_qsl(parts.query):
                if is_secret_name(name):
                    self.learn(value)

    def _look_up(self, value: str, place: str) -> str:
        if value.startswith("file:"):
            return self._read(self._home.root / Path(value[5:].strip()).expanduser(), place)

        if "${" not in value:
            return value

        def variable(found: re.Match[str]) -> str:
            if text := os.environ.get(found[1], "").strip():
                return text
            raise UnsetSecret(f"{place} needs the environment variable {found[1]}, which is not set. Export it.")

        return VARIABLE.sub(variable, value)

    def _read(self, path: Path, place: str) -> str:
        try:
            with open(path, "rb") as file:
                text = decode(file.read(_FILE_BYTES)).strip()
        except OSError as error:
            raise UnsetSecret(f"{place} needs the file {path}, which cannot be read: {error.strerror}.") from error
        if not text:
            raise UnsetSecret(f"{place} needs the file {path}, which is empty.")
        return text

    async def _printed_by(self, command: str, place: str) -> str:
        """Turns that need it together share one run of the command, and its failure too."""
        asked = time.monotonic()
        async with self._running.setdefault(command, asyncio.Lock()):
            at, outcome = self._printed.get(command, (None, ""))
            if at is None or at + (_EXEC_CACHE_SECONDS if isinstance(outcome, str) else 0) < asked:
                try:
                    outcome = await self._run(command, place)
                except UnsetSecret as error:
                    outcome = error
                self._printed[command] = time.monotonic(), outcome
        if isinstance(outcome, UnsetSecret):
            raise UnsetSecret(str(outcome))
        return outcome

    async def _run(self, command: str, place: str) -> str:
        process = await asyncio.create_subprocess_shell(
            command, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE, process_group=0
        )
        try:
            async with asyncio.timeout(_EXEC_SECONDS):
                output, _ = await process.communicate()
        except TimeoutError:
            raise UnsetSecret(f"The command for {place} gave no answer in {_EXEC_SECONDS} s.") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        text = decode(output).strip()
        if process.returncode or not text:
            raise UnsetSecret(f"The command for {place} gave no secret (exit {process.returncode}). Try it by hand.")
        return text
