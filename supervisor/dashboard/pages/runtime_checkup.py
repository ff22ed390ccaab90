"""The doctor's last findings. A run is slow and may start workers and commands, so only a POST starts one."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from starlette.responses import Response

from pepe.protocol.errors import PepeError
from pepe.sandbox import report
from pepe.sandbox.command import Settings
from pepe.supervisor.config.view import Config, Scope
from pepe.supervisor.dashboard.pages.runtime_scope import key_of, scope_of
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.doctor import Finding, Level, examine
from pepe.supervisor.slots.services import Services

_FRESH_SECONDS = 600

log = logging.getLogger("pepe.server")


@dataclass
class Checkup:
    """The last results stay while the next run is under way. `config` is the one that they hold for."""

    findings: list[Finding] = field(default_factory=list)
    at: float | None = None
    config: Config | None = None
    running: bool = False
    _sandboxes: dict[str, report.Report] = field(default_factory=dict)
    _again: bool = False

    def of(self, level: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == level]

    def sandbox(self, settings: Settings) -> report.Report | None:
        return self._sandboxes.get(repr(settings))

    def is_due(self, config: Config) -> bool:
        return config is not self.config or time.time() - (self.at or 0) > _FRESH_SECONDS

    def start(self, services: Services) -> None:
        """A run that is under way may have passed what has just been mended, so one more follows it."""
        self._again = True
        if not self.running:
            self.running = True
            services.plugins.background.start(self._run(services))

    async def _run(self, services: Services) -> None:
        while self._again:
            self._again, config, findings = False, services.file.current(), []
            try:
                self._sandboxes = await asyncio.to_thread(_sandboxes, config, services.sandbox.attended)
                async for finding in examine(services):
                    findings.append(finding)
                    await asyncio.sleep(0)  # most checks never wait, and turns share this loop
            except PepeError as error:
                findings.append(Finding(Level.PROBLEM, "config", services.secrets.mask(str(error))))
            except Exception:
                log.exception("internal error")
                findings.append(Finding(Level.PROBLEM, "doctor", "it met an error and stopped. The log has the cause"))
            self.findings, self.config, self.at = findings, config, time.time()
        self.running = False


def _sandboxes(config: Config, attended: bool) -> dict[str, report.Report]:
    """As this server has them: unlike a command at a terminal, it does not settle for less than Docker unasked."""
    scopes = (Scope(), *map(Scope, config.projects), *map(Scope.of, config.agents))
    distinct = {repr(settings): settings for settings in map(config.sandbox, scopes)}
    return {key: report.inspect(settings, attended=attended) for key, settings in distinct.items()}


async def run(visit: Visit) -> Response:
    scope = scope_of(visit)
    visit.memory.part(Checkup).start(visit.services)
    return visit.done(url("", scope=key_of(scope)) + "#doctor")
