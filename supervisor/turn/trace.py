"""A run's events on their way to the store, the observers and the surface, with secrets masked."""

import asyncio
import dataclasses
import time

from pepe.protocol.events import Assistant, AssistantDelta, Done, Error, Event, RunStarted
from pepe.protocol.text import well_formed
from pepe.supervisor.plugins.enabling import observers_of
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.slots.occupancy import elapsed_ms
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.database import Written
from pepe.supervisor.store.traces import Trace
from pepe.supervisor.turn.request import TurnRequest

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
        self._failure: BaseException | None = None
        prompt = services.secrets.mask(request.prompt)[:_LISTED_PROMPT]
        trace = Trace(
            self.run_id,
            agent.project.id,
            agent.id,
            agent.handle,
            request.source,
            request.session_key,
            prompt,
            time.time(),
        )
        self._watch(services.traces.begin(trace))
        self.emit(RunStarted(self.run_id, agent.handle, request.prompt))

    def emit(self, event: Event) -> None:
        if not isinstance(event, AssistantDelta):
            masked = self._store(event)
            # The answer reaches its reader as written, the same as its deltas did.
            event = event if isinstance(event, Assistant) else masked
        self._surface(event)

    async def finish(self, ending: Done | Error) -> None:
        """Returns once the whole trace is stored. Raises StoreError, after an `error` event, if some of it was not."""
        masked = self._store(ending)
        reason: str | None
        if isinstance(masked, Error):
            ending, outcome, reason = masked, "cancelled" if masked.cancelled else "error", masked.reason
        else:
            assert isinstance(ending, Done)
            outcome, reason = "ok", None if ending.stop == "answered" else ending.stop
        written = self._services.traces.finish(self.run_id, elapsed_ms(self._began), outcome, reason)
        self._watch(written)
        await asyncio.gather(asyncio.wrap_future(written), return_exceptions=True)
        if self._failure and isinstance(ending, Done):
            self._surface(Error(str(self._failure)))
            raise self._failure
        self._surface(ending)

    def _store(self, event: Event) -> Event:
        mask = self._services.secrets.mask
        texts = {name: well_formed(mask(value)) for name, value in vars(event).items() if isinstance(value, str)}
        masked = dataclasses.replace(event, **texts)
        self._keep(masked)
        self._observe(masked)
        return masked

    def _keep(self, event: Event) -> None:
        self._position += 1
        self._watch(self._services.traces.add(self.run_id, self._position, elapsed_ms(self._began), event.to_json()))

    def _watch(self, written: Written) -> None:
        def check(done: Written) -> None:
            self._failure = self._failure or done.exception()

        written.add_done_callback(check)
