"""Calling one of a channel plugin's functions, and working with the secrets that it may use and not see."""

import asyncio
import hmac
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, get_args

from pepe.protocol.channels import FUNCTIONS, Algorithm
from pepe.protocol.errors import ConfigError, PepeError
from pepe.protocol.failures import NotGranted
from pepe.protocol.text import one_line
from pepe.supervisor.config.secrets import API_TOKEN, MASK
from pepe.supervisor.platforms.errors import Unauthorized
from pepe.supervisor.platforms.payloads import matches
from pepe.supervisor.plugins.calls import Request
from pepe.supervisor.plugins.requests import Arguments, Caller
from pepe.supervisor.slots.services import Services

# A browser or a proxy adds these for our origin, and no platform does.
_OUR_HEADERS = ("cookie", "proxy-authorization")
_HASHED_INLINE = 65_536


@dataclass(frozen=True)
class ChannelTerms:
    """`secrets` has a value for each that a call may use, and `references` are the channel's own, as written."""

    plugin: str
    channel: str
    config: Mapping[str, str]
    secrets: Mapping[str, str] = field(repr=False)
    references: Mapping[str, str] = field(default_factory=dict, repr=False)


async def granted_secrets(services: Services, plugin: str, caller: Caller) -> dict[str, str]:
    """The values of those that are granted, bound and set. Raises PluginFailure."""
    values = {}
    for name, reference in (await services.plugins.specs.terms(plugin, caller.agent.project)).bindings.items():
        with suppress(ConfigError):
            values[name] = await services.secrets.resolve(reference, f"plugins.{plugin}.secrets.{name}")
    return values


async def call(services: Services, caller: Caller, terms: ChannelTerms, function: str, given: Arguments) -> Any:
    """Raises PluginFailure, or Unauthorized if a check of a request has asked for a secret that is not there."""
    contract, keyring = FUNCTIONS[function], _Keyring(terms.secrets)
    argument = {"channel": terms.channel, "config": dict(terms.config), **given}
    if contract.parameter == "request":
        headers = {name: value for name, value in given["headers"].items() if name not in _OUR_HEADERS}
        argument |= {"headers": keyring.veiled(headers), "query": keyring.veiled(given["query"])}
    request = Request(
        terms.plugin,
        "channel",
        function,
        (argument,),
        caller.timeout_ms(terms.plugin, contract.timeout_ms),
        contract.check,
        answers={"hmac": keyring.hmac, "secret_matches": keyring.secret_matches},
        bindings=terms.references,
    )
    answer = await services.plugins.call(request, caller)
    # Whatever the plugin has made of the error that it met.
    if keyring.missed is not None and function in ("verify", "handshake"):
        raise Unauthorized(f"{terms.plugin} asked for the secret {keyring.missed}, which is not set.")
    return answer


class _Keyring:
    """For one call. A secret that comes in the request is swapped for a token that no sender can know."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.missed: str | None = None
        self._secrets = {name: value for name, value in secrets.items() if value}
        self._tokens = {value: f"pepe-veiled-{os.urandom(16).hex()}" for value in self._secrets.values()}

    def veiled(self, fields: Mapping[str, str]) -> dict[str, str]:
        return {name: self._veiled(text) for name, text in fields.items()}

    def _veiled(self, text: str) -> str:
        # Compared whole and in constant time: a search would tell a sender how near a guess is.
        scheme, _, rest = text.partition(" ")
        for value, token in self._tokens.items():
            if matches(text, value):
                return token
            if matches(rest, value):
                return f"{scheme} {token}"
        return API_TOKEN.sub(MASK, text)

    async def hmac(self, arguments: Arguments) -> bytes:
        key, data, algorithm = self._secret(arguments).encode(), arguments.get("data"), arguments.get("algorithm")
        if algorithm not in get_args(Algorithm) or not isinstance(data, bytes):
            raise PepeError(f"ctx.hmac takes bytes or text, and one of {', '.join(get_args(Algorithm))}")
        if len(data) <= _HASHED_INLINE:
            return hmac.digest(key, data, str(algorithm))
        return await asyncio.to_thread(hmac.digest, key, data, str(algorithm))

    async def secret_matches(self, arguments: Arguments) -> bool:
        secret, given = self._secret(arguments), arguments.get("value")
        return isinstance(given, str) and (matches(given, secret) or matches(given, self._tokens[secret]))

    def _secret(self, arguments: Arguments) -> str:
        if isinstance(name := arguments.get("secret"), str) and name in self._secrets:
            return self._secrets[name]
        self.missed = repr(one_line(name, 60) if isinstance(name, str) else None)
        raise NotGranted(f"The secret {self.missed} is neither set for this channel, nor granted and bound")
