"""What the status line says, kept up to date in the background."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from pepe.cli.console.screen import Status
from pepe.protocol.errors import PepeError
from pepe.protocol.events import Assistant, Compaction, Event, ToolCall, Usage
from pepe.protocol.slots import SANDBOX
from pepe.sandbox.command import Backend, Settings
from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.ledger import Sums
from pepe.supervisor.turn.conversation import Conversation
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.usage import money

_TELLING = frozenset({"assistant", "tool_call", "tool_result", "compaction", "triage", "usage", "done", "error"})


class Readings:
    def __init__(self, services: Services, changed: Callable[[], None]) -> None:
        self.status = Status("", "", "", 0, 0, "", "")
        self._services = services
        self._changed = changed
        self._stale = asyncio.Event()
        self._latest: Usage | None = None
        self._answered: Usage | None = None
        self._spent, self._unsummed = Sums(), 0
        self._backends: dict[str, Future[Backend | None]] = {}

    def event(self, event: Event) -> None:
        # Triage, summaries and plugins call models too. Only the call just before a response measured the conversation.
        if isinstance(event, Usage):
            self._latest, self._unsummed = event, self._unsummed + 1
        elif isinstance(event, Assistant | ToolCall) and self._latest:
            self._answered, self._latest = self._latest, None
        elif isinstance(event, Compaction):
            self.forget()
        if event.type in _TELLING:
            self.refresh()

    def forget(self) -> None:
        """The conversation or its model is no longer the one that the provider counted."""
        self._latest = self._answered = None
        self.refresh()

    def refresh(self) -> None:
        self._stale.set()

    async def follow(self, source: Callable[[], tuple[Conversation, TurnRequest]]) -> None:
        while True:
            await self._stale.wait()
            self._stale.clear()
            await self.read(*source())

    async def read(self, talk: Conversation, request: TurnRequest) -> None:
        # With its agent or model removed, the next turn gives the reason. Until then the old line stands.
        with suppress(PepeError):
            # Summing reads every call, so within a turn of a long session it waits for a hundredth more.
            if self._unsummed * 100 >= self._spent.calls or not talk.running:
                self._unsummed = 0
                self._spent = await self._services.accounts.of_session(talk.session.agent_id, talk.session.key)
            config, agent = self._services.file.current(), talk.agent
            self.status = replace(
                self.status,
                agent=agent.handle,
                session=talk.session.key,
                cost=cost(self._spent, config.document.currency),
                sandbox=self._sandbox(config, agent, request),
            )
            connection, tokens = talk.gauge(request)
            if answered := self._answered:
                connection = config.find_connection(answered.model, agent.project) or connection
                tokens = max(tokens, answered.input_tokens + answered.output_tokens)
            model, window = (connection.name, connection.entry.context_window) if connection else ("no model", 0)
            self.status = replace(self.status, model=model, tokens=tokens, window=window)
        self._changed()

    def _sandbox(self, config: Config, agent: Agent, request: TurnRequest) -> str:
        if plugin := choose(config, Scope.of(agent), SANDBOX).plugin:
            return f"plugin {plugin}"
        settings = config.sandbox(Scope.of(agent))
        if (backend := self._services.sandbox.chosen(settings)) is None:
            if repr(settings) not in self._backends:
                self._backends[repr(settings)] = self._inspect(settings)
            if not (found := self._backends[repr(settings)]).done():
                return "checking"
            backend = found.result()
        online = backend in (Backend.DOCKER, Backend.CONFINED) and (settings.network or request.network)
        return f"{backend or 'unavailable'}{'+network' if online else ''}"

    def _inspect(self, settings: Settings) -> Future[Backend | None]:
        found: Future[Backend | None] = Future()
        loop = asyncio.get_running_loop()

        def ask() -> None:
            from pepe.sandbox.report import inspect

            found.set_result(inspect(settings, attended=True).backend)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self.refresh)

        # Not the loop's own threads, which it waits for: an engine that hangs must not hold up leaving.
        threading.Thread(target=ask, daemon=True).start()
        return found


def cost(spent: Sums, unit: str = "") -> str:
    if spent.unpriced_calls and not spent.billable_cost:
        return "unpriced"
    return f"{money.rounded(spent.billable_cost)}{'+' if spent.unpriced_calls else ''} {unit}".rstrip()
