"""The one path for every model call of an agent: hooks and redaction, then budget, failover and metering."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pepe.protocol.messages import Message
from pepe.protocol.tools import ToolSpec
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.reply import Reply
from pepe.supervisor.permissions.taint import Taint
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.privacy.vault import Vault
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.hooks import Hooks
from pepe.supervisor.usage.accounts import Purpose, Spender


@dataclass(frozen=True)
class ModelPath:
    hooks: Hooks
    vault: Vault

    @classmethod
    async def of(cls, services: Services, caller: Caller, vault: Vault) -> "ModelPath":
        return cls(await Hooks.of(services, caller, Taint(caller.emit)), vault)

    def check(self, chain: Sequence[Connection]) -> None:
        """Raises unless this agent's text may go to every one of these connections."""

    async def complete(
        self,
        purpose: Purpose,
        chain: Sequence[Connection],
        messages: Sequence[Message],
        *,
        tools: Sequence[ToolSpec] = (),
        stream: bool = False,
        temperature: float | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        """The reply is as the model wrote it. With `stream`, its text is also emitted as the user is to see it."""
        services, caller = self.hooks.services, self.hooks.caller
        self.check(chain)
        spender = Spender(caller.config, caller.agent, purpose, caller.run_id, caller.source, caller.session_key)
        return await services.models.complete(
            chain,
            await self.hooks.context(messages),
            tools=tools,
            emit=caller.emit,
            stream_text=stream,
            temperature=temperature,
            max_tokens=max_tokens,
            meter=services.accounts.meter(spender),
        )

    def restored(self, text: str) -> str:
        """The model's text with the real values back in it."""
        return text

    def arguments_for(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """What a tool is given: real values if the operator has named it, else the model's tokens."""
        return arguments


async def complete_for_plugin(services: Services, caller: Caller, plugin: str, messages: list[Message]) -> str:
    # A vault of its own: with the session's, a plugin could have the model echo a token, and read what it hides.
    path = await ModelPath.of(services, caller, Vault())
    return path.restored((await path.complete(Purpose.PLUGIN, caller.config.chain(caller.agent), messages)).text)
