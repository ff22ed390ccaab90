"""Every secret that this installation can know of, also those that only the process of a turn had looked up."""

import asyncio
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from urllib.parse import parse_qsl, unquote, urlsplit

from pepe.protocol.text import one_line
from pepe.protocol.wording import first_few
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.secrets import UnsetSecret, is_secret_name, secret_fields, secret_variables
from pepe.supervisor.config.view import Config
from pepe.supervisor.exports.masking import Mask
from pepe.supervisor.slots.services import Services

_CREDENTIAL = re.compile(
    r"(?:KEY|TOKEN|SECRETS?|PASSW(?:OR)?D|PASSPHRASE|CREDENTIALS?|COOKIE|(?<![A-Z])(?:PASS|AUTH|AUTHORIZATION|PAT)|_PWD)"
    r"(?![A-Z])"
)
_ABOUT_ONE = re.compile(r"[_-](?:FILE|PATH|DIR|SOCK|URL|URI|HOST|NAME|USER|USERNAME|TYPE|METHOD)$")
_NAMED = 5


async def known_secrets(services: Services, warn: Callable[[str], None]) -> Mask:
    """This runs the config's `exec:` commands. `warn` hears of references with no value, which cannot be masked."""
    config = services.file.current()
    urls = [(f"models.{item.name}.base_url", item.entry.base_url) for item in config.connections]
    urls += [(f"mcp.{name}.url", entry.url) for name, entry in config.document.mcp.items() if entry.url]
    fields = [*secret_fields(config), *await asyncio.to_thread(_key_files, services.file.home)]
    values, unread = list(_in_environment(config, os.environ)), []
    resolved: dict[str, str | None] = {}
    # One at a time, and each once: a password manager may ask to be unlocked.
    for (place, written), secret in [*((field, True) for field in fields), *((url, False) for url in urls)]:
        if written not in resolved:
            resolved[written] = None
            with suppress(UnsetSecret):
                resolved[written] = await services.secrets.resolve(written, place, secret=secret)
        if (value := resolved[written]) is None:
            unread.append(place)
        else:
            values += [*_in_url(value), *([value] if secret else [])]
    for entry in config.document.mcp.values():
        values += _in_arguments(entry.args)
    mask = await asyncio.to_thread(Mask, values, services.secrets.mask)
    if unread := list(dict.fromkeys(unread)):
        places = first_few(unread, _NAMED)
        warn(
            f"Cannot read the value of {one_line(places, 500)}, so it may not be masked here. "
            "`pepe doctor` says why; look through the text before you share it."
        )
    return mask


def _key_files(home: Home) -> list[tuple[str, str]]:
    """Also those that the config no longer refers to."""
    files = (path for path in sorted(home.secrets.glob("*")) if path.is_file() and path.stat().st_size)
    return [(f"secrets/{path.name}", f"file:secrets/{path.name}") for path in files]


def _in_environment(config: Config, environ: Mapping[str, str]) -> Iterator[str]:
    named = {*secret_variables(config), *config.document.secrets.expose_env}
    for name, value in environ.items():
        yield from _in_url(value)
        # A path, as in GOOGLE_APPLICATION_CREDENTIALS, only says where the secret is.
        if name in named or (_names_a_credential(name) and not (value.startswith("/") and os.path.exists(value))):
            yield value


def _in_arguments(arguments: list[str]) -> Iterator[str]:
    """Those of a server's command: `--api-key VALUE`, `--token=VALUE`, or a URL."""
    for before, argument in pairwise(["", *arguments]):
        name, _, value = argument.partition("=")
        yield from (*_in_url(argument), *_in_url(value))
        if before.startswith("-") and "=" not in before and _names_a_credential(before):
            yield argument
        if _names_a_credential(name):
            yield value


def _names_a_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name.upper())) and not _ABOUT_ONE.search(name.upper())


def _in_url(url: str) -> Iterator[str]:
    if "://" not in url:
        return
    with suppress(ValueError):
        parts = urlsplit(url)
        # A user with no password is a token.
        yield unquote(parts.password or (parts.username if parts.scheme.startswith("http") else None) or "")
        yield from (value for name, value in parse_qsl(parts.query) if is_secret_name(name) or "passw" in name.lower())
