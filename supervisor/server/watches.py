"""What `pepe serve` reports of watches. One goes by its id, since a model may have written its description."""

import logging
from typing import Any

from pepe.supervisor.config.view import Agent
from pepe.supervisor.delivery.targets import Target
from pepe.supervisor.schedule.watch_checks import Finding, Result
from pepe.supervisor.schedule.watch_firing import Observer
from pepe.supervisor.server.monitoring.reports import Monitoring
from pepe.supervisor.store.watches import OPEN, Status, Watch

log = logging.getLogger("pepe.server")


class WatchReports(Observer):
    def __init__(self, monitoring: Monitoring) -> None:
        self._monitoring = monitoring

    def checked(self, agent: Agent, watch: Watch, finding: Finding) -> None:
        trigger, status = "probe" if watch.terms.probe_command else "agent", watch.state.status
        self._monitoring.instruments.watch_checks.labels(*self._monitoring.owner(agent), trigger, finding.result).inc()
        if finding.result is Result.TROUBLE:
            log.warning("watch check failed", extra=_about(agent, watch, count=watch.state.troubles))
        if status not in OPEN:
            level = logging.INFO if status is Status.DONE else logging.WARNING
            log.log(level, "watch ended", extra=_about(agent, watch, outcome=status))

    def sent(self, agent: Agent, watch: Watch, *, delivered: bool) -> None:
        provider, outcome = Target.read(watch.terms.deliver).provider, "delivered" if delivered else "failed"
        self._monitoring.instruments.watch_deliveries.labels(*self._monitoring.owner(agent), provider, outcome).inc()
        if not delivered:
            log.warning("delivery failed", extra=_about(agent, watch, provider=provider))

    def orphaned(self, watch: Watch) -> None:
        log.warning("watch ended", extra={"watch": watch.id, "outcome": "agent_removed"})


def _about(agent: Agent, watch: Watch, **fields: Any) -> dict[str, Any]:
    owner = {"project": agent.project.name, "agent": agent.name}
    return {"watch": watch.id, "run_id": watch.state.run_id, **owner, **fields}
