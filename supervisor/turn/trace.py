"""A run's events on their way to the store, the observers and the surface, with secrets masked.

With `pii_redact`, personal data is masked too, for all but the surface.
"""

import asyncio
import dataclasses
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from pepe.protocol.events import Assistant, AssistantDelta, Done, Error, Event, RunStarted
from pepe.protocol.messages import Message
from pepe.protocol.text import well_formed
from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.plugins.enabling import observers_of
from pepe.supervisor.plugins.monitor import TurnMonitor
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.slots.occupancy import elapsed_ms
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.traces import Trace
from pepe.supervisor.store.written import Written
from pepe.supervisor.turn.hooks import boundary_of
from pepe.supervisor.turn.request import TurnRequest

if TYPE_CHECKING:
    from pepe.supervisor.privacy.boundary import Boundary

_LISTED_PROMPT = 500


class Recorder:
    def __init__(self, services: Services, caller: Caller, request: TurnRequest) -> None:
        agent = caller.agent
        self.run_id = caller.run_id
        self._services = services
        self._surface = caller.emit
        # What an observer spends is on record, but not observed: it could otherwise feed itself for ever.
        on_record = dataclasses.replace(caller, emit=self._keep)
        self._observe = services.observers.sink(observers_of(agent), self.run_id, on_record)
        self._began = time.perf_counter()
        self._position = 0
        self._reason: str | None = None
        self._failure: BaseException | None = None
        self._watched: Written | None = None
        self._trace = Trace(
            self.run_id, agent.project.id, agent.id, agent.handle, request.source, request.session_key, "", time.time()
        )
        self._boundary = boundary_of(caller, request.session.vault)
        self._unmasked: deque[tuple[Event, float]] = deque()
        self._masking: asyncio.Task[None] | None = None
        if self._boundary:
            self._masking = services.plugins.background.start(self._mask(self._boundary, request.history))
        # The real one comes last, since a turn that it has seen begin must reach `finish`.
        self._monitor = TurnMonitor()
        self.emit(RunStarted(self.run_id, agent.handle, request.prompt))
        self._monitor = services.plugins.health.monitor.turn_began(caller)

    def emit(self, event: Event) -> None:
        if not isinstance(event, AssistantDelta):
            masked = self._store(event)
            # The answer reaches its reader as written, the same as its deltas did.
            event = event if isinstance(event, Assistant) else masked
        self._monitor.saw(event)
        self._surface(event)

    async def finish(self, ending: Done | Error) -> None:
        """Returns once the whole trace is stored. Raises StoreError, after an `error` event, if some of it was not."""
        cause = sys.exception()  # an `Error` is given while its exception is being handled
        try:
            await self._finish(ending)
        finally:
            if isinstance(ending, Error):
                self._monitor.ended("cancelled" if ending.cancelled else "error", cause)
            else:
                self._monitor.ended("error" if self._failure else "ok", self._failure)

    async def _finish(self, ending: Done | Error) -> None:
        masked = self._store(ending)
        if self._masking:
            await to_the_end(self._masking)
        reason: str | None
        if isinstance(masked, Error):
            ending, outcome, reason = masked, "cancelled" if masked.cancelled else "error", self._reason
        else:
            assert isinstance(ending, Done)
            outcome, reason = "ok", None if ending.stop == "answered" else ending.stop
        written = self._services.traces.finish(self.run_id, elapsed_ms(self._began), outcome, reason)
        self._watch(written)
        with suppress(StoreError):
            await written
        if self._failure and isinstance(ending, Done):
            self._surface(Error(str(self._failure)))
            raise self._failure
        self._surface(ending)

    def _store(self, event: Event) -> Event:
        mask = self._services.secrets.mask
        texts = ((name, value) for name, value in vars(event).items() if isinstance(value, str))
        changed = {name: shown for name, value in texts if (shown := well_formed(mask(value))) != value}
        masked = dataclasses.replace(event, **changed) if changed else event
        if self._boundary is None:
            self._record(masked, elapsed_ms(self._began))
            return masked
        self._unmasked.append((masked, elapsed_ms(self._began)))
        if self._masking is None or self._masking.done():
            self._masking = self._services.plugins.background.start(self._mask(self._boundary))
        return masked

    async def _mask(self, boundary: "Boundary", history: Sequence[Message] = ()) -> None:
        """In order, and off the loop, since an event can hold much text."""
        from pepe.supervisor.privacy.records import masked_event, meet

        if history:
            await asyncio.to_thread(meet, boundary, history)
        while self._unmasked:
            event, at_ms = self._unmasked.popleft()
            self._record(await asyncio.to_thread(masked_event, boundary, event), at_ms)

    def _record(self, event: Event, at_ms: float) -> None:
        if isinstance(event, RunStarted):
            listed = dataclasses.replace(self._trace, prompt=event.prompt[:_LISTED_PROMPT])
            self._watch(self._services.traces.begin(listed))
        elif isinstance(event, Error):
            self._reason = event.reason
        self._keep(event, at_ms)
        self._observe(event)

    def _keep(self, event: Event, at_ms: float | None = None) -> None:
        self._position += 1
        at_ms = elapsed_ms(self._began) if at_ms is None else at_ms
        self._watch(self._services.traces.add(self.run_id, self._position, at_ms, event.to_json()))

    def _watch(self, written: Written) -> None:
        if written is not self._watched:
            self._watched = written
            written.if_failed(self._note)

    def _note(self, failure: Exception) -> None:
        self._failure = self._failure or failure
