"""Where the result of unattended work goes: `log`, or PROVIDER:TARGET."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pepe.protocol.errors import PepeError, UsageError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.slots.services import Services

LOG = "log"
SEND_SECONDS = 60
_ADDRESS = r"[!-~]{1,200}"

log = logging.getLogger("pepe.server")


class DeliveryError(PepeError):
    """The text has not reached its target."""


@dataclass(frozen=True)
class Channel:
    """`reaches` says whether a project may write to an address. `send` takes an address and a text, and raises."""

    reaches: Callable[[Config, Project, str], bool]
    send: Callable[[Services, Agent, str, str], Awaitable[None]]


@dataclass(frozen=True)
class Provider:
    example: str
    address: str = _ADDRESS
    channel: Channel | None = None


PROVIDERS = {
    "telegram": Provider("123456789", r"-?[0-9]{1,20}|@[A-Za-z0-9_]{4,32}"),
    "whatsapp": Provider("15551234567", r"\+?[0-9]{5,20}"),
    "slack": Provider("C0123456789"),
    "discord": Provider("123456789012345678"),
    "msteams": Provider("CONVERSATION"),
    "googlechat": Provider("spaces/AAAA1234"),
}


def check(config: Config, project: Project, target: str, *, by_chat: bool = False) -> str:
    """The target as it is stored. Only the operator may name one that the project has no channel for."""
    name, colon, address = target.strip().partition(":")
    name = name.lower()
    if name == LOG and not colon:
        return LOG
    if (provider := PROVIDERS.get(name)) is None:
        raise UsageError(
            f"Nothing can be delivered to {one_line(target, 80)!r}.{suggest(name, [LOG, *PROVIDERS])} "
            f"Write {LOG}, or PROVIDER:TARGET with one of {', '.join(PROVIDERS)}."
        )
    if not re.fullmatch(provider.address, address):
        raise UsageError(f"{one_line(target, 80)!r} is no {name} target. Write one like {name}:{provider.example}.")
    target = f"{name}:{address}"
    if by_chat and (cause := obstacle(config, project, target)):
        raise UsageError(f"{cause} Deliver to {LOG} instead.")
    return target


def obstacle(config: Config, project: Project, target: str) -> str | None:
    """Why a delivery to a checked target is sure to fail."""
    if target == LOG or _channel(config, project, target):
        return None
    return f"Project {project.name} has no {target.partition(':')[0]} channel, so nothing can be sent to {target}."


async def deliver(services: Services, agent: Agent, target: str, text: str) -> None:
    """Raises PepeError. The caller keeps the text: the server's log says only that there is one."""
    config = services.file.current()
    if target == LOG:
        log.info("result kept", extra={"project": agent.project.name, "agent": agent.name, "characters": len(text)})
        return
    if (channel := _channel(config, agent.project, target)) is None:
        raise DeliveryError(obstacle(config, agent.project, target))
    try:
        async with asyncio.timeout(SEND_SECONDS):
            await channel.send(services, agent, target.partition(":")[2], services.secrets.mask(text))
    except TimeoutError:
        raise DeliveryError(f"{target} did not take the message within {SEND_SECONDS} s.") from None


def _channel(config: Config, project: Project, target: str) -> Channel | None:
    name, _, address = target.partition(":")
    channel = PROVIDERS[name].channel if name in PROVIDERS else None
    return channel if channel and channel.reaches(config, project, address) else None
