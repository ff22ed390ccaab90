"""The table of platforms, and the adapters of one process."""

import importlib
from typing import TYPE_CHECKING

from pepe.supervisor.config.view import Channel, Config
from pepe.supervisor.platforms.adapter import Adapter
from pepe.supervisor.slots.services import Services

if TYPE_CHECKING:
    from pepe.supervisor.platforms.link import Link

BUILTIN = {
    "telegram": "Telegram",
    "whatsapp": "WhatsApp",
    "slack": "Slack",
    "discord": "Discord",
    "msteams": "Teams",
    "googlechat": "GoogleChat",
    "webhook": "Webhook",
}
"""Each is a module of that name, loaded on need, with this class in it. Any other provider is a plugin."""


def adapter_type(provider: str) -> type[Adapter]:
    module, name = (provider, BUILTIN[provider]) if provider in BUILTIN else ("plugin", "PluginChannel")
    found: type[Adapter] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return found


class Adapters:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._held: dict[str, Adapter] = {}
        self._outdated: list[Link] = []

    def of(self, channel: Channel) -> Adapter:
        from pepe.supervisor.platforms.link import Link

        held = self._held.get(channel.id)
        if held and _same_terms(held.link.channel, channel):
            held.link.channel = channel
            return held
        if held:
            self._outdated.append(held.link)
        made = self._held[channel.id] = adapter_type(channel.provider)(Link(self._services, channel))
        return made

    async def sweep(self, config: Config) -> None:
        """Close what belongs to channels that have been changed or removed."""
        gone = [channel_id for channel_id in self._held if config.channel_by_id(channel_id) is None]
        await self._close(gone)

    async def close(self) -> None:
        await self._close(list(self._held))

    async def _close(self, channel_ids: list[str]) -> None:
        self._outdated += [self._held.pop(channel_id).link for channel_id in channel_ids]
        while self._outdated:
            await self._outdated.pop().close()


def _same_terms(one: Channel, other: Channel) -> bool:
    return (one.provider, one.entry.config) == (other.provider, other.entry.config)
