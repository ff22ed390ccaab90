"""The one path for every model call of an agent: hooks and redaction, then budget, failover and metering."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pepe.protocol.events import Hooked
from pepe.protocol.hooks import PII_REDACT
from pepe.protocol.messages import Message, text_of
from pepe.protocol.tools import ToolSpec, is_listed
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.reply import Reply
from pepe.supervisor.models.request import Earlier
from pepe.supervisor.permissions.taint import Taint
from pepe.supervisor.plugins.enabling import hooks_of, plugin_hooks_of
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.privacy.errors import RedactionRequired
from pepe.supervisor.privacy.tokens import each_text
from pepe.supervisor.privacy.vault import Vault
from pepe.supervisor.slots.exchanges import prompt_length
from pepe.supervisor.slots.occupancy import elapsed_ms
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.hooks import Hooks, boundary_of
from pepe.supervisor.turn.showing import RestoredStream
from pepe.supervisor.usage.accounts import Purpose, Spender

if TYPE_CHECKING:
    from pepe.supervisor.privacy.boundary import Boundary


@dataclass(frozen=True)
class ModelPath:
    """It has a `boundary` if the agent has `pii_redact`."""

    hooks: Hooks
    boundary: "Boundary | None"
    vault: Vault

    @classmethod
    async def of(cls, services: Services, caller: Caller, vault: Vault) -> "ModelPath":
        return cls(await Hooks.of(services, caller, Taint(caller.emit)), boundary_of(caller, vault), vault)

    def check(self, chain: Sequence[Connection]) -> None:
        """Raises unless this agent's text may go to every one of these connections."""
        strict = next((connection for connection in chain if connection.entry.require_redaction), None)
        if strict is None or self.hooks.redact:
            return
        agent = self.hooks.caller.agent
        if self.boundary is None:
            cause = f"no hook of {agent.handle} redacts this call"
            remedy = f"pepe agent set {agent.handle} hooks {','.join([*hooks_of(agent), PII_REDACT])}"
        elif not (self.boundary.redactor.settings.packs or self.boundary.redactor.settings.custom):
            cause = f"{PII_REDACT} has no packs or patterns to look for"
            remedy = f"pepe privacy set --project {agent.project.name} --packs intl"
        else:
            return
        raise RedactionRequired(
            f"The model connection {strict.name} requires redaction, and {cause}, so nothing was sent. Run `{remedy}`."
        )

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
        earlier: Earlier | None = None,
    ) -> Reply:
        """The reply is as the model wrote it. With `stream`, its text is also emitted as the user is to see it."""
        services, caller = self.hooks.services, self.hooks.caller
        self.check(chain)
        spender = Spender(caller.config, caller.agent, purpose, caller.run_id, caller.source, caller.session_key)
        sent = await self._masked(await self.hooks.context(messages), quoted=purpose is Purpose.SUMMARY)
        shown = self.stream()
        reply = await services.models.complete(
            chain,
            sent,
            tools=tools,
            emit=shown.emit if shown else caller.emit,
            stream_text=stream,
            temperature=temperature,
            max_tokens=max_tokens,
            meter=services.accounts.meter(spender),
            retry=purpose is not Purpose.TRIAGE,
            earlier=earlier,
        )
        if shown:
            shown.flush()
        if self.boundary:
            for text in (reply.text, *(call.arguments for call in reply.calls)):
                self.boundary.redactor.reserve(text)
        return reply

    async def cleaned(self, messages: Sequence[Message]) -> list[Message]:
        """A caller's or a harness's messages, once the plugins that redact have seen all that is new in them."""
        hooks = self.hooks.redacting
        return await hooks.messages(messages, self.vault.cleaned.setdefault(tuple(hooks.enabled), {}))

    def vouch_for(self, messages: Sequence[Message]) -> None:
        """These have passed the hooks, or a model wrote them, so `cleaned` can leave them as they are."""
        if names := tuple(self.hooks.redacting.enabled):
            self.vault.vouch(names, messages)

    def stream(self) -> RestoredStream | None:
        """For one reply's deltas. None if they hold nothing to restore."""
        return RestoredStream(self.hooks.caller.emit, self.restored) if self.boundary else None

    def restored(self, text: str) -> str:
        """The model's text with the real values back in it."""
        if self.boundary is None:
            return text
        return self.boundary.redactor.restore(text, values=self.boundary.redactor.settings.reversible)

    def arguments_for(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """What a tool is given: real values if the operator has named it, else the model's tokens."""
        if self.boundary is None:
            return arguments
        redactor, began = self.boundary.redactor, time.perf_counter()
        named = is_listed(tool, redactor.settings.restore_in)
        given: dict[str, Any] = each_text(arguments, lambda text: redactor.restore(text, values=named))
        if named:
            self.hooks.caller.emit(Hooked(PII_REDACT, "arguments", given != arguments, elapsed_ms(began)))
        return given

    def quoted(self, message: Message) -> Message:
        """A message for a summary request, in whose one text every token counts as ours."""
        return self.boundary.quote(message) if self.boundary else message

    async def as_sent(self, system_prompt: str) -> str:
        """What `transform_context` and the boundary make of a system prompt with no conversation after it."""
        sent = await self._masked(await self.hooks.context([{"role": "system", "content": system_prompt}]))
        return "\n\n".join(filter(None, map(text_of, sent[: prompt_length(sent)])))

    async def for_harness(self, messages: Sequence[Message]) -> list[Message]:
        if self.boundary is None:
            return list(messages)
        began = time.perf_counter()
        masked = await self.boundary.hand_over(messages)
        self.hooks.caller.emit(Hooked(PII_REDACT, "harness", masked != list(messages), elapsed_ms(began)))
        return masked

    def from_harness(self, messages: list[Message]) -> list[Message]:
        return self.boundary.taken_back(messages) if self.boundary else messages

    async def _masked(self, messages: list[Message], *, quoted: bool = False) -> list[Message]:
        if self.boundary is None:
            return messages
        began = time.perf_counter()
        masked, changed = await self.boundary.mask(messages, quoted=quoted)
        self.hooks.caller.emit(Hooked(PII_REDACT, "context", changed, elapsed_ms(began)))
        return masked


async def complete_for_plugin(services: Services, caller: Caller, plugin: str, messages: list[Message]) -> str:
    # A hook's own call cannot pass the hooks: each could then call the next for ever.
    taint, is_hook = Taint(caller.emit), plugin in plugin_hooks_of(caller.agent)
    hooks = Hooks(services, caller, taint, {}) if is_hook else await Hooks.of(services, caller, taint)
    # A vault of its own: with the session's, a plugin could have the model echo a token, and read what it hides.
    vault = Vault()
    path, chain = ModelPath(hooks, boundary_of(caller, vault), vault), caller.config.chain(caller.agent)
    path.check(chain)
    text = (await path.complete(Purpose.PLUGIN, chain, await hooks.messages(messages))).text
    # Whatever `reversible` says: the plugin gave these values, and tokens of this vault mean others in the session's.
    return path.boundary.redactor.restore(text, values=True) if path.boundary else text
