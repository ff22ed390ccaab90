"""Calling a channel's function with what a case gives, where there is no channel and no platform."""

import json
from collections.abc import Iterator
from typing import Any

from pepe.protocol.description import Description
from pepe.protocol.secret_names import is_secret_setting
from pepe.supervisor.checks.samples import Arguments
from pepe.supervisor.platforms import plugin_calls
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.slots.services import Services

_REQUEST: dict[str, type] = {"config": dict, "headers": dict, "query": dict, "body": str, "json": object}
_MESSAGE: dict[str, type] = {"config": dict, "chat": str, "thread": str, "text": str, "key": str}


def problems(function: str, arguments: Arguments) -> Iterator[str]:
    kinds = _MESSAGE if function == "deliver" else _REQUEST
    for key, value in arguments.items():
        if key not in kinds:
            yield f"takes no {key!r}, only {', '.join(kinds)}"
        elif not isinstance(value, kinds[key]) or (kinds[key] is dict and not _holds_texts(value)):
            yield f"takes {'an object of texts' if kinds[key] is dict else 'a text'} as its {key}"
    if {"body", "json"} <= arguments.keys():
        yield "takes a body or json, not both"


async def call(services: Services, caller: Caller, plugin: str, function: str, arguments: Arguments) -> Any:
    """A value in `config` is never taken for a reference, since a cases file may be a stranger's."""
    offers = (await services.catalog.listing(plugin, caller.config)).offers
    given = arguments.get("config", {})
    secrets = {
        **{name: f"dummy-{name}" for name in _required(offers, secret=True)},
        **await plugin_calls.granted_secrets(services, plugin, caller),
        **{name: value for name, value in given.items() if is_secret_setting(name)},
    }
    config = dict.fromkeys(_required(offers, secret=False), "sample")
    config |= {name: value for name, value in given.items() if not is_secret_setting(name)}
    terms = plugin_calls.ChannelTerms(plugin, "sample", config, secrets)
    argument = _message(arguments) if function == "deliver" else _request(arguments)
    return await plugin_calls.call(services, caller, terms, function, argument)


def _required(offers: Description, *, secret: bool) -> list[str]:
    if (declared := offers.channel) is None:
        return []
    return [name for name in declared["secrets" if secret else "settings"] if name not in declared["optional"]]


def _request(arguments: Arguments) -> Arguments:
    body = json.dumps(arguments["json"]) if "json" in arguments else arguments.get("body", "")
    headers = {name.lower(): value for name, value in arguments.get("headers", {}).items()}
    return {"headers": headers, "query": arguments.get("query", {}), "body": body.encode(errors="replace")}


def _message(arguments: Arguments) -> Arguments:
    sample = {"key": "0" * 32, "chat": "sample", "thread": None, "text": "Hello."}
    return {key: arguments.get(key, value) for key, value in sample.items()}


def _holds_texts(value: Any) -> bool:
    return all(isinstance(item, str) for pair in value.items() for item in pair)
