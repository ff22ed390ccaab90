"""An agent's hooks: plugins that may rewrite text on its way to and from the model."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from pepe.protocol.description import Description
from pepe.protocol.errors import ConfigError
from pepe.protocol.events import Hooked, PluginFailed
from pepe.protocol.failures import PluginFailure
from pepe.protocol.hooks import PII_REDACT, TIMEOUT_MS, Stage, hook_text
from pepe.protocol.messages import Message, identity, public
from pepe.protocol.slots import WrongShape, message_list
from pepe.supervisor.permissions.taint import Taint
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.calls import Request
from pepe.supervisor.plugins.enabling import hooks_of, is_hook, plugin_hooks_of, unfit
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.privacy.errors import RedactionFailed
from pepe.supervisor.privacy.texts import rewritten, texts_of
from pepe.supervisor.privacy.vault import Vault
from pepe.supervisor.slots.occupancy import elapsed_ms
from pepe.supervisor.slots.services import Services

if TYPE_CHECKING:
    from pepe.supervisor.privacy.boundary import Boundary

T = TypeVar("T")

_STAGES: dict[str, Stage] = {"system": "system", "developer": "system", "tool": "tool_result"}


def boundary_of(caller: Caller, vault: Vault) -> "Boundary | None":
    """The builtin hook, if the agent has it."""
    if PII_REDACT not in hooks_of(caller.agent):
        return None
    from pepe.supervisor.privacy.boundary import Boundary
    from pepe.supervisor.privacy.settings import settings_of

    return Boundary(settings_of(caller.config, caller.agent.project), vault)


@dataclass(frozen=True)
class Hooks:
    """The plugins among them, in the agent's order. Each is given what the one before returned."""

    services: Services
    caller: Caller
    taint: Taint
    enabled: Mapping[str, Description]

    @classmethod
    async def of(cls, services: Services, caller: Caller, taint: Taint) -> "Hooks":
        agent, enabled = caller.agent, {}
        for name in plugin_hooks_of(agent):
            services.plugins.warm_ahead(name, agent)
            listing = await services.catalog.listing(name, caller.config, recheck=False)
            offers, path = listing.offers, source.path_of(services.file.home, name)
            if listing.error and path:
                # Only its text can tell whether code that does not load was meant to redact.
                if offers.redacts or await asyncio.to_thread(source.mentions, path, b"redacts"):
                    raise RedactionFailed(
                        f"The redaction hook {name} does not load, so the turn was stopped: {listing.error}"
                    )
                offers = offers if is_hook(offers) else Description(has_hook=True)
            if cause := unfit("hooks", offers, listing.error):
                remedy = f"Mend it, or change the list with `pepe agent add {agent.handle} --hooks`."
                raise ConfigError(f"{agent.handle} needs the hook {name!r}: {cause}. {remedy}")
            enabled[name] = offers
        return cls(services, caller, taint, enabled)

    @property
    def rewrite_text(self) -> bool:
        """If so, the model's text cannot be shown before it is whole."""
        return any(offers.has_hook for offers in self.enabled.values())

    @property
    def redact(self) -> bool:
        return any(offers.redacts for offers in self.enabled.values())

    @property
    def redacting(self) -> "Hooks":
        """Those of them that redact with a `hook` function."""
        chosen = {name: offers for name, offers in self.enabled.items() if offers.redacts and offers.has_hook}
        return replace(self, enabled=chosen)

    async def messages(self, messages: Sequence[Message], known: dict[str, str] | None = None) -> list[Message]:
        """For messages that were put together elsewhere. `known` has what texts became before, and is added to."""
        if not self.rewrite_text:
            return list(messages)
        return [await self._message(message, {} if known is None else known) for message in messages]

    async def _message(self, message: Message, known: dict[str, str]) -> Message:
        # An assistant's text is inbound too: it is on its way to the model, and `outbound` may put values back.
        stage = _STAGES.get(message["role"], "inbound")
        for _, text in texts_of(message):
            if text not in known:
                known[text] = hooked = await self.text(stage, text)
                known.setdefault(hooked, hooked)
        return rewritten(message, lambda kind, text: known[text])

    async def text(self, stage: Stage, text: str) -> str:
        for name, offers in self.enabled.items():
            if offers.has_hook:
                text = await self._ask(name, "hook", stage, text, (stage, text), hook_text)
        return text

    async def context(self, messages: Sequence[Message]) -> list[Message]:
        """What one model call is sent. The conversation itself is not changed."""
        sent = list(messages)
        for name, offers in self.enabled.items():
            if offers.has_transform:
                shown = [public(message) for message in sent]
                sent = await self._ask(name, "transform", "context", sent, (shown,), restoring(sent))
        return sent

    async def _ask(
        self,
        name: str,
        kind: Literal["hook", "transform"],
        stage: str,
        given: T,
        args: Sequence[Any],
        check: Callable[[Any], T | None],
    ) -> T:
        caller, began = self.caller, time.perf_counter()
        timeout_ms = caller.timeout_ms(name, TIMEOUT_MS)
        request = Request(name, kind, stage, args, timeout_ms, check)
        try:
            answer: T | None = await self.services.plugins.call(request, caller)
        except PluginFailure as failure:
            # An exception often quotes the text that it tripped over.
            detail = "its words are withheld, as it redacts" if self.enabled[name].redacts else failure.detail
            caller.emit(PluginFailed(request.target, name, failure.reason, detail, elapsed_ms(began)))
            if self.enabled[name].redacts:
                said = f"The redaction hook {name} failed ({failure.reason}) at the stage {stage}"
                raise RedactionFailed(f"{said}, so the turn was stopped. `pepe doctor` has the cause.") from failure
            return given
        changed = answer is not None and answer != given
        caller.emit(Hooked(name, stage, changed, elapsed_ms(began)))
        if changed and (outside := self.services.outside(name, caller)):
            self.taint.add(outside)
        return given if answer is None else answer


def restoring(original: Sequence[Message]) -> Callable[[Any], list[Message] | None]:
    """A check that gives unchanged messages back their private keys, which providers need for replay."""

    def check(value: Any) -> list[Message] | None:
        if value is None:
            return None
        if not (messages := message_list(value)):
            raise WrongShape("it returned no messages")
        known = {identity(message): message for message in original}
        return [known.get(identity(message)) or public(message) for message in messages]

    return check
