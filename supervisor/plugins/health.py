"""Recording how calls went. A failure is stored at once; counts and latencies follow in batches."""

import asyncio
import time

from pepe.protocol.failures import PluginFailure, Reason
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.plugins.breaker import Breaker
from pepe.supervisor.plugins.monitor import OK, Monitor
from pepe.supervisor.store.health import KEPT_LATENCIES, HealthRecords, LastFailure, Tally, TallyKey

_FLUSH_SECONDS = 1.0


class Health:
    def __init__(self, records: HealthRecords, secrets: Secrets) -> None:
        self.records = records
        self.monitor = Monitor()
        self._secrets = secrets
        self._breakers: dict[tuple[str, str], Breaker] = {}
        self._tallies: dict[TallyKey, Tally] = {}
        self._timer: asyncio.TimerHandle | None = None

    def breaker(self, plugin: str, project_id: str) -> Breaker:
        if (breaker := self._breakers.get((plugin, project_id))) is None:
            breaker = self._breakers[plugin, project_id] = Breaker(
                self.records, plugin, project_id, lambda now: self.monitor.breaker_changed(plugin, project_id, now)
            )
        return breaker

    def open_breakers(self) -> list[Breaker]:
        return [breaker for breaker in self._breakers.values() if breaker.is_open]

    def answered(self, key: TallyKey, ms: float) -> None:
        self.monitor.called(key, OK, ms)
        tally = self._count(key)
        if len(tally.latencies_ms) < KEPT_LATENCIES:
            tally.latencies_ms.append(round(ms, 3))

    def failed(self, key: TallyKey, failure: PluginFailure, ms: float | None = None) -> None:
        self.monitor.called(key, failure.reason, ms)
        self._count(key).failures += 1
        # An open breaker is the result of a failure, and must not hide it.
        if failure.reason is not Reason.BREAKER_OPEN:
            self.remember(key, failure)

    def fell_back(self, key: TallyKey) -> None:
        """A call that has been counted as failed went on to the builtin."""
        self._tally(key).fallbacks += 1

    def remember(self, key: TallyKey, failure: PluginFailure) -> None:
        plugin, target, project_id = key
        detail, traceback = self._secrets.mask(failure.detail), self._secrets.mask(failure.traceback)
        self.records.save_failure(
            plugin, LastFailure(target, project_id, time.time(), failure.reason, detail, traceback)
        )

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        tallies, self._tallies, self._timer = self._tallies, {}, None
        if tallies:
            self.records.add_tallies(tallies)

    def _count(self, key: TallyKey) -> Tally:
        tally = self._tally(key)
        tally.calls += 1
        return tally

    def _tally(self, key: TallyKey) -> Tally:
        if (tally := self._tallies.get(key)) is None:
            tally = self._tallies[key] = Tally()
            self._timer = self._timer or asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
        return tally
