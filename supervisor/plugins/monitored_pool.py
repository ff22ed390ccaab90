"""The pool as a long-lived supervisor needs it: it reports its workers' lives, and gives up outdated ones."""

from collections.abc import Callable

from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.wire import Phase
from pepe.supervisor.plugins.health import Health
from pepe.workers.pool import Pool
from pepe.workers.spec import Spec
from pepe.workers.worker import Worker


class MonitoredPool(Pool):
    def __init__(self, on_unseen_failure: Callable[[Spec, PluginFailure], None], health: Health) -> None:
        super().__init__(on_unseen_failure)
        self._health = health

    def retire(self, worker: Worker) -> bool:
        """End it, unless a call has it or is about to."""
        if idle := worker in self._idle_since:
            worker.end(PluginFailure(Reason.UNAVAILABLE, "its code or settings changed", at_fault=False))
        return idle

    def _changed(self, worker: Worker) -> None:
        # One that only describes a plugin works for no project.
        if worker.spec.run_setup:
            if worker.ended is None or worker.description is None:
                self._health.monitor.worker_started(worker.spec)
            if worker.ended:
                reason = str(worker.ended.reason)
                if worker.ended.reason is Reason.UNAVAILABLE:
                    reason = "interrupted" if worker.phase is Phase.CALLING else "retired"
                self._health.monitor.worker_ended(worker.spec, reason)
        super()._changed(worker)
