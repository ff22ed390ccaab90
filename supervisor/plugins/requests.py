"""What a plugin can ask of its `ctx`. This table is all of it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pepe.protocol.context import UsageTier
from pepe.protocol.errors import PepeError
from pepe.protocol.events import Emit
from pepe.protocol.failures import NotGranted
from pepe.protocol.messages import Message, public
from pepe.protocol.slots import AgentInfo, message_list
from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.models.errors import ModelError
from pepe.supervisor.plugins.http import Http
from pepe.supervisor.plugins.terms import Terms
from pepe.supervisor.privacy.errors import RedactionFailed, RedactionRequired
from pepe.supervisor.usage.accounts import CapReached

Arguments = dict[str, Any]
Offers = Mapping[str, Callable[[], Awaitable[Any]]]
Answers = Mapping[str, Callable[[Arguments], Awaitable[Any]]]

_MODEL_CALLS = 50


@dataclass(frozen=True)
class Caller:
    """On whose behalf plugins are called, under which config."""

    config: Config
    agent: Agent
    info: AgentInfo
    emit: Emit
    session_key: str | None = None
    sender: str | None = None
    run_id: str = ""
    source: str = "cli"

    def timeout_ms(self, plugin: str, default: int) -> int:
        """For a hook or an observer: what the plugin was granted, else the default."""
        grants = self.config.plugin(plugin, self.agent.project).grants
        return (grants and grants.timeout_ms) or default


Complete = Callable[[Caller, str, list[Message]], Awaitable[str]]
"""Asks the caller's model on behalf of the plugin so named."""


@dataclass
class Requests:
    """Those of one call, or with no `caller` of `setup`. Only this kind of call has the `offers` and `answers`."""

    http: Http
    complete: Complete
    tier: Callable[[Project], UsageTier]
    terms: Terms
    project: Project
    caller: Caller | None = None
    offers: Offers = field(default_factory=dict)
    answers: Answers = field(default_factory=dict)
    met_cap: bool = False
    _model_calls: int = 0

    async def __call__(self, name: str, arguments: Arguments) -> Any:
        if name in self.offers:
            return await self.offers[name]()
        if name in self.answers:
            return await self.answers[name](arguments)
        if name not in self._ANSWERS:
            raise NotGranted(f"ctx.{name[:60]}() is not offered to this call")
        try:
            return await self._ANSWERS[name](self, arguments)
        except NotGranted as error:
            if self.terms.withheld:
                raise NotGranted(f"The grants of {self.terms.plugin} do not hold: {self.terms.withheld}") from error
            raise

    async def _usage_tier(self, arguments: Arguments) -> UsageTier:
        return self.tier(self.project)

    async def _http(self, arguments: Arguments) -> Arguments:
        return await self.http.perform(self.terms, arguments)

    async def _complete(self, arguments: Arguments) -> str:
        if not self.terms.grants.model:
            raise NotGranted(f"ctx.complete needs a grant: pepe plugin grant {self.terms.plugin} --model")
        if self.caller is None:
            raise NotGranted("ctx.complete works during a call, not in setup: it uses the calling agent's model")
        self._model_calls += 1
        if self._model_calls > _MODEL_CALLS:
            raise PepeError(f"ctx.complete can be used {_MODEL_CALLS} times in one call")
        messages = [public(message) for message in message_list(arguments.get("messages"))]
        try:
            return await self.complete(self.caller, self.terms.plugin, messages)
        except CapReached as error:
            self.met_cap = True
            raise PepeError("ctx.complete has no answer: the project has reached its monthly budget.") from error
        except RedactionRequired as error:
            raise PepeError(f"ctx.complete has no answer. {error}") from error
        except RedactionFailed as error:
            raise PepeError("ctx.complete has no answer: a redaction hook failed. See `pepe doctor`.") from error
        except PepeError as error:
            # The provider's words, and ours about the config, can name an address or a file.
            failed = f"the model connection {error.connection} failed" if isinstance(error, ModelError) else "no model"
            raise PepeError(f"ctx.complete has no answer: {failed}. See `pepe model test`.") from error

    _ANSWERS: ClassVar[dict[str, Callable[["Requests", Arguments], Awaitable[Any]]]] = {
        "usage_tier": _usage_tier,
        "http": _http,
        "complete": _complete,
    }
