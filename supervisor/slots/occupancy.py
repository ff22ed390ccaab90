"""Asking a slot's occupant, and falling back to the builtin when it fails."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from pepe.protocol.errors import PepeError
from pepe.protocol.events import Fallback, PluginFailed, SlotAnswered
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.slots import (
    BUILTIN,
    COMPACTION,
    MEMORY,
    MODEL_SELECT,
    SANDBOX,
    WEB_SEARCH,
    FailurePolicy,
    Slot,
)
from pepe.sandbox.command import Place
from pepe.supervisor.config.following import place_now
from pepe.supervisor.config.view import Scope
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.plugins.calls import Request
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.slots.choice import Choice, choose
from pepe.supervisor.slots.services import Services

T = TypeVar("T")

# The slots that a turn can use, each with the tools that lead to it; none for a slot that every turn asks.
_USED_BY = {
    MODEL_SELECT: (),
    COMPACTION: (),
    MEMORY: ("memory_search",),
    WEB_SEARCH: ("web_search",),
    SANDBOX: ("bash", "run_script"),
}


class SlotError(PepeError):
    """A slot has no answer. The message holds no words of the plugin's, so it is fit for the model."""


class BuiltinTimeout(SlotError):
    """The builtin itself outlasted the slot's timeout."""


@dataclass(frozen=True)
class Answered(Generic[T]):
    """`plugin` is None when the builtin answered."""

    value: T
    plugin: str | None


@dataclass(frozen=True)
class Occupancy:
    """The slots as one agent sees them during one turn. `network` gives its commands the network, if they lack it."""

    services: Services
    caller: Caller
    began_in: Place
    network: bool = False
    _choices: dict[str, Choice] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        """It follows a rename in mid-turn. Raises AgentGone after a removal."""
        return place_now(self.services.file, self.caller.agent, self.began_in)

    @cached_property
    def scope(self) -> Scope:
        return Scope.of(self.caller.agent)

    def choice(self, slot: Slot) -> Choice:
        if slot.name not in self._choices:
            self._choices[slot.name] = choose(self.caller.config, self.scope, slot)
        return self._choices[slot.name]

    def warm(self) -> None:
        """Start the occupants that this turn may need."""
        for slot in slots_used_with(self.caller.info["tools"]):
            if plugin := self.choice(slot).plugin:
                self.warm_plugin(plugin, slot)

    def folder_for(self, slot: Slot | None) -> Path | None:
        """What a `workspace` grant gives this slot's occupant, if not the agent's workspace."""
        return self.place.cwd if slot is SANDBOX else None

    def outside(self, plugin: str) -> Outside | None:
        """What text written by this plugin does to a run."""
        return self.services.outside(plugin, self.caller)

    async def ask(
        self, slot: Slot, args: Sequence[Any], builtin: Callable[[], Awaitable[T]], **request: Any
    ) -> Answered[T]:
        """`request` overrides fields of the call to a plugin. A failure that it excuses is raised as it is."""
        choice, began = self.choice(slot), time.perf_counter()
        if choice.plugin is None:
            return Answered(await self._ask_builtin(slot, builtin, choice.timeout_ms.value), None)
        call = Request(
            choice.plugin,
            "slot",
            slot.name,
            args,
            **{"timeout_ms": choice.timeout_ms.value, "check": slot.check, "folder": self.folder_for(slot), **request},
        )
        try:
            answered = Answered(await self.services.plugins.call(call, self.caller), choice.plugin)
        except PluginFailure as failure:
            if failure.reason in call.excused:
                raise
            self._give_way(slot, choice, failure, elapsed_ms(began))
            # A timeout that was cut short for the plugin must not fail its stand-in too.
            answered = Answered(await self._ask_builtin(slot, builtin, max(call.timeout_ms, slot.timeout_ms)), None)
            if failure.at_fault:
                self.warm_plugin(choice.plugin, slot)
        self.caller.emit(SlotAnswered(slot.name, answered.plugin or BUILTIN, elapsed_ms(began)))
        return answered

    def warm_plugin(self, plugin: str, slot: Slot | None = None) -> None:
        self.services.plugins.warm_ahead(plugin, self.caller.agent, self.folder_for(slot))

    def _give_way(self, slot: Slot, choice: Choice, failure: PluginFailure, ms: float) -> None:
        plugin, policy = choice.occupant.value, choice.on_failure.value
        risky = slot is SANDBOX and failure.may_have_acted
        if policy is FailurePolicy.FALLBACK or (policy is FailurePolicy.AUTO and not risky):
            self.services.plugins.health.fell_back((plugin, slot.name, self.caller.agent.project.id))
            self.caller.emit(Fallback(slot.name, plugin, failure.reason, failure.detail, ms))
            return
        self.caller.emit(PluginFailed(slot.name, plugin, failure.reason, failure.detail, ms))
        failed = f"The {slot.name} plugin {plugin} failed ({failure.reason})"
        if risky:
            raise SlotError(f"{failed}. The command may or may not have run: check before running it again.")
        raise SlotError(f"{failed}, and the slot is set not to fall back. See `pepe slot list{self.scope.flags}`.")

    async def _ask_builtin(self, slot: Slot, builtin: Callable[[], Awaitable[T]], timeout_ms: int) -> T:
        began, health = time.perf_counter(), self.services.plugins.health
        key = BUILTIN, slot.name, self.caller.agent.project.id
        try:
            # A command carries its own deadline.
            async with asyncio.timeout(None if slot is SANDBOX else timeout_ms / 1000):
                value = await builtin()
        except TimeoutError:
            health.monitor.called(key, Reason.TIMEOUT, elapsed_ms(began))
            remedy = f"`pepe slot timeout {slot.name}` sets that limit"
            raise BuiltinTimeout(f"The builtin {slot.name} gave no answer in {timeout_ms} ms; {remedy}.") from None
        except Exception:
            health.monitor.called(key, Reason.EXCEPTION, elapsed_ms(began))
            raise
        health.answered(key, elapsed_ms(began))
        return value


def slots_used_with(tools: Sequence[str]) -> list[Slot]:
    return [slot for slot, leading in _USED_BY.items() if not leading or set(leading) & set(tools)]


def elapsed_ms(began: float) -> float:
    return round((time.perf_counter() - began) * 1000, 3)
