"""After three failures in a row a plugin is left alone for a while, then tried with one call."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from pepe.protocol.failures import PluginFailure, Reason
from pepe.supervisor.store.health import BreakerState, HealthRecords
from pepe.supervisor.store.written import Written
from pepe.workers.waiting import backoff

THRESHOLD = 3
FIRST_PAUSE_SECONDS = 30
LONGEST_PAUSE_SECONDS = 600
# How long a clean record is believed before the store is asked whether another process has seen failures.
_TRUSTED_SECONDS = 0.1


@dataclass
class Breaker:
    """That of one plugin in one project. Its state is in the store, and holds for one revision of the plugin."""

    records: HealthRecords
    plugin: str
    project_id: str
    on_change: Callable[[bool], None] = lambda is_open: None
    is_open: bool = False
    """As of the last look."""
    _state: BreakerState | None = None
    _saving: Written | None = None
    _probing: bool = False
    _clear_until: float = 0.0

    def is_tripped(self, revision: str) -> bool:
        # While our own write is on its way, the store is behind us.
        if (self._state or time.monotonic() > self._clear_until) and (self._saving is None or self._saving.done):
            self._state = self.records.breaker(self.plugin, self.project_id)
            self._clear_until = time.monotonic() + _TRUSTED_SECONDS
        return self._note(self._failures(revision) >= THRESHOLD)

    def admit(self, revision: str) -> bool:
        """Raises while the breaker is open. Returns whether this call is the probe, which `end_probe` must follow."""
        if not self.is_tripped(revision):
            return False
        assert self._state
        wait = self._state.open_until - time.time()
        # A pause beyond the longest means that the clock was set back.
        if self._probing or 0 < wait <= LONGEST_PAUSE_SECONDS:
            detail = f"it failed {self._state.failures} times in a row, and is tried again in {max(wait, 0):.0f} s"
            raise PluginFailure(Reason.BREAKER_OPEN, detail, at_fault=False)
        self._probing = True
        return True

    def end_probe(self) -> None:
        self._probing = False

    def succeeded(self) -> None:
        if self._state:
            self._state = None
            self._saving = self.records.clear_breakers(self.plugin, self.project_id)
            self._note(False)

    def failed(self, revision: str) -> None:
        if self.is_tripped(revision) and self._state and time.time() < self._state.open_until:
            return  # a call that began before the breaker opened
        failures = self._failures(revision) + 1
        pause = backoff(failures - THRESHOLD, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
        self._state = BreakerState(revision, failures, time.time() + pause if failures >= THRESHOLD else 0)
        self._saving = self.records.save_breaker(self.plugin, self.project_id, self._state)
        self._note(failures >= THRESHOLD)

    def _note(self, is_open: bool) -> bool:
        if is_open != self.is_open:
            self.is_open = is_open
            self.on_change(is_open)
        return is_open

    def _failures(self, revision: str) -> int:
        return self._state.failures if self._state and self._state.revision == revision else 0
