"""GET /metrics: what the caller's pass may see, rendered off the event loop."""

import asyncio
import resource
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from pepe.supervisor.config.view import Config
from pepe.supervisor.server.monitoring import logs
from pepe.supervisor.server.monitoring.reports import Monitoring, names_in
from pepe.supervisor.server.passes import pass_of
from pepe.supervisor.server.site import site_of


async def metrics(request: Request) -> Response:
    services, caller = site_of(request).services, pass_of(request)
    monitoring = services.plugins.health.monitor
    assert isinstance(monitoring, Monitoring)
    scope = {"project": caller.project_id, "agent": caller.agent_id}
    scrape = _Scrape(
        monitoring.instruments.registry,
        services.file.current(),
        {label: value for label, value in scope.items() if value is not None},
        [(worker.spec.project_id, worker.spec.plugin, worker.pid) for worker in services.plugins.workers],
        services.sandbox.containers,
    )
    body = await asyncio.get_running_loop().run_in_executor(monitoring.scraper, generate_latest, scrape)
    return Response(body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4, "Cache-Control": "no-store"})


@dataclass(frozen=True)
class _Scrape(Collector):
    """A sample is shown only if it has every label in `scope`, so one that belongs to no tenant is the operator's."""

    counted: Collector
    config: Config
    scope: dict[str, str]
    workers: list[tuple[str, str, int | None]]
    containers: int

    def collect(self) -> Iterator[Metric]:
        names = names_in(self.config)
        for family in (*self.counted.collect(), *self._measured()):
            samples, family.samples = family.samples, []
            for sample in samples:
                if self.scope.items() <= sample.labels.items() and not sample.name.endswith("_created"):
                    named = {key: names[key].get(sample.labels[key], "") for key in names if key in sample.labels}
                    if all(named.values()):
                        family.samples.append(sample._replace(labels=sample.labels | named))
            if family.samples or not self.scope:
                yield family

    def _measured(self) -> Iterator[Metric]:
        labels = ["project", "plugin"]
        workers = GaugeMetricFamily("pepe_workers", "Workers that are running.", labels=labels)
        memory = GaugeMetricFamily("pepe_worker_resident_memory_bytes", "Their resident memory.", labels=labels)
        held: Counter[tuple[str, str]] = Counter()
        for project, plugin, pid in self.workers:
            held[project, plugin] += resident_bytes(pid)
        for key, count in Counter(worker[:2] for worker in self.workers).items():
            workers.add_metric(key, count)
            memory.add_metric(key, held[key])
        yield from (workers, memory)
        yield GaugeMetricFamily("pepe_containers", "Sandbox containers.", self.containers)
        yield CounterMetricFamily("pepe_log_lines_dropped_total", "Lines that stderr did not take.", logs.dropped())


def resident_bytes(pid: int | None) -> int:
    try:
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * resource.getpagesize()
    except (OSError, IndexError):
        return 0
