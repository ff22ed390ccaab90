"""From what the supervisor reports to metrics and log lines.

A label holds only what the code or the operator wrote. A log line holds no words of a client, a model or a plugin:
those are in the trace, which the line's run id leads to.
"""

import logging
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pepe.protocol import events
from pepe.protocol.errors import ConfigError, PepeError, UsageError
from pepe.protocol.failures import Reason
from pepe.protocol.slots import SLOTS
from pepe.protocol.tools import is_listed
from pepe.protocol.wire import Phase
from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.models.meter import Attempt
from pepe.supervisor.plugins.monitor import OK, Monitor, TurnMonitor
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.server.monitoring.instruments import Instruments
from pepe.supervisor.sessions.aborting import Aborted
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.health import TallyKey
from pepe.supervisor.usage.accounts import Spender
from pepe.workers.spec import Spec
from pepe.workers.worker import Worker

_OUTCOMES = (OK, "error", "cancelled")
_PLANNED_EXITS = ("retired", Reason.REVOKED)
_LOGGED = "pepe_logged"
_STATUS = re.compile(r"HTTP (\d{3})\b")

log = logging.getLogger("pepe.server")


class Monitoring(Monitor):
    def __init__(self, services: Services) -> None:
        self.instruments = Instruments()
        # A thread of its own, so that many scrapes at once cannot take the threads that turns need.
        self.scraper = ThreadPoolExecutor(1, "pepe-metrics")
        self.restarts: Counter[tuple[str, str]] = Counter()
        self.last_exits: dict[tuple[str, str], tuple[str, float]] = {}
        """Both by project id and plugin. Why and when a worker last failed, which it can also do between calls."""
        self._file = services.file
        self._agents: set[str] = set()
        self._projects: set[str] = set()
        self._to_replace: Counter[tuple[str, str]] = Counter()
        self._series: dict[tuple[str, str], _Series] = {}

    def turn_began(self, caller: Caller) -> TurnMonitor:
        if (series := self._series.get(key := (caller.agent.id, caller.source))) is None:
            series = self._series[key] = _Series(self.instruments, self.owner(caller.agent), caller.source)
        return _Turn(self.instruments, series, caller)

    def called(self, key: TallyKey, outcome: str, ms: float | None) -> None:
        occupant, target, project = key
        self._projects.add(project)
        if target not in SLOTS:
            self.instruments.plugin_calls.labels(project, occupant, target.partition(":")[0], outcome).inc()
            return
        self.instruments.slot_calls.labels(project, target, occupant, outcome).inc()
        if ms is not None and outcome != Reason.BREAKER_OPEN:
            self.instruments.slot_seconds.labels(project, target, occupant).observe(ms / 1000)

    def model_called(self, spender: Spender, attempt: Attempt, outcome: str, seconds: float) -> None:
        owner, model, instruments = self.owner(spender.agent), attempt.connection.name, self.instruments
        instruments.model_calls.labels(*owner, model, outcome).inc()
        instruments.model_seconds.labels(owner[0], model).observe(seconds)
        if used := attempt.used:
            instruments.tokens.labels(*owner, model, "input").inc(used.input)
            instruments.tokens.labels(*owner, model, "output").inc(used.output)
            instruments.cached_tokens.labels(*owner, model).inc(used.cached)

    def worker_changed(self, worker: Worker) -> None:
        if not worker.spec.run_setup:
            return  # one that only describes a plugin works for no project
        if worker.ended is None or worker.description is None:
            self._worker_started(worker.spec)
        if worker.ended:
            reason = str(worker.ended.reason)
            if worker.ended.reason is Reason.UNAVAILABLE:
                reason = "interrupted" if worker.phase is Phase.CALLING else "retired"
            self._worker_ended(worker.spec, reason)

    def _worker_started(self, spec: Spec) -> None:
        key = spec.project_id, spec.plugin
        self._projects.add(spec.project_id)
        self.instruments.worker_starts.labels(*key).inc()
        self.instruments.breaker_open.labels(*key)
        replaces = min(self._to_replace[key], 1)
        self._to_replace[key] -= replaces
        self.restarts[key] += replaces
        self.instruments.worker_restarts.labels(*key).inc(replaces)
        log.debug("worker started", extra={"plugin": spec.plugin, "project": spec.project})

    def _worker_ended(self, spec: Spec, reason: str) -> None:
        planned = reason in _PLANNED_EXITS
        self._to_replace[spec.project_id, spec.plugin] += not planned
        if not planned and reason != "interrupted":
            self.last_exits[spec.project_id, spec.plugin] = reason, time.time()
        self.instruments.worker_exits.labels(spec.project_id, spec.plugin, reason).inc()
        fields = {"plugin": spec.plugin, "project": spec.project, "reason": reason}
        log.log(logging.DEBUG if planned else logging.WARNING, "worker ended", extra=fields)

    def breaker_changed(self, plugin: str, project_id: str, is_open: bool) -> None:
        self._projects.add(project_id)
        self.instruments.breaker_open.labels(project_id, plugin).set(is_open)
        project = self._file.current().find_project(project_id)
        fields = {"plugin": plugin, "project": project.name if project else project_id}
        if is_open:
            log.warning("breaker opened", extra=fields)
        else:
            log.info("breaker closed", extra=fields)

    def forget_removed(self, config: Config) -> None:
        names = names_in(config)
        for label, seen in (("project", self._projects), ("agent", self._agents)):
            for gone in seen - names[label].keys():
                seen.remove(gone)
                self.instruments.forget(label, gone)
        self._series = {key: series for key, series in self._series.items() if key[0] in self._agents}
        self._to_replace = Counter({key: n for key, n in self._to_replace.items() if key[0] in self._projects})
        self.restarts = Counter({key: n for key, n in self.restarts.items() if key[0] in self._projects})
        self.last_exits = {key: last for key, last in self.last_exits.items() if key[0] in self._projects}

    def tenant(self, project_id: str) -> str:
        self._projects.add(project_id)
        return project_id

    def owner(self, agent: Agent) -> tuple[str, str]:
        self._projects.add(agent.project.id)
        self._agents.add(agent.id)
        return agent.project.id, agent.id


def names_in(config: Config) -> dict[str, dict[str, str]]:
    """By label, then by id."""
    return {
        "project": {project.id: project.name for project in config.projects},
        "agent": {agent.id: agent.name for agent in config.answering},
    }


class _Series:
    """One agent's, from one source. Every outcome starts at 0, or `increase()` would miss the first error."""

    def __init__(self, instruments: Instruments, owner: tuple[str, str], source: str) -> None:
        self.owner = owner
        self.ended = {outcome: instruments.turns.labels(*owner, source, outcome) for outcome in _OUTCOMES}
        self.running = instruments.running.labels(*owner)
        self.seconds = instruments.turn_seconds.labels(*owner)
        self.first_token_seconds = instruments.first_token_seconds.labels(*owner)


class _Turn(TurnMonitor):
    def __init__(self, instruments: Instruments, series: _Series, caller: Caller) -> None:
        self._instruments = instruments
        self._series = series
        self._caller = caller
        self._began = time.perf_counter()
        self._has_spoken = self._denied = False
        self._input_tokens = self._output_tokens = 0
        series.running.inc()
        self._log(logging.DEBUG, "turn started", source=caller.source)

    def saw(self, event: events.Event) -> None:
        owner = self._series.owner
        match event:
            case events.AssistantDelta() | events.Assistant():
                if not self._has_spoken:
                    self._has_spoken = True
                    self._series.first_token_seconds.observe(time.perf_counter() - self._began)
            case events.Usage():
                self._input_tokens += event.input_tokens
                self._output_tokens += event.output_tokens
            case events.ToolCall() | events.ToolDenied():
                self._denied = isinstance(event, events.ToolDenied)
            case events.ToolResult():
                outcome = "denied" if self._denied else "error" if event.error else OK
                self._instruments.tool_calls.labels(*owner, self._as_listed(event.name), outcome).inc()
            case events.Fallback():
                self._instruments.fallbacks.labels(*owner, event.slot, event.plugin, event.reason).inc()
                self._log(logging.WARNING, "fallback", slot=event.slot, plugin=event.plugin, reason=event.reason)
            case events.PluginFailed():
                fields = {"target": event.target, "plugin": event.plugin, "reason": event.reason}
                self._log(logging.WARNING, "plugin failed", **fields)
            case events.Failover():
                self._instruments.failovers.labels(*owner, event.from_).inc()
                self._log(logging.WARNING, "failover", model=event.from_, to=event.to, **_status_in(event.reason))
            case events.Retry():
                self._log(logging.INFO, "retry", model=event.model, wait_ms=event.wait_ms, **_status_in(event.reason))
            case events.Notice():
                # What follows the first sentence can quote a provider.
                self._log(logging.WARNING, "notice", detail=event.text.partition(". ")[0])

    def ended(self, outcome: str, error: BaseException | None) -> None:
        seconds = time.perf_counter() - self._began
        self._series.running.dec()
        self._series.ended[outcome].inc()
        self._series.seconds.observe(seconds)
        fields: dict[str, Any] = {
            "source": self._caller.source,
            "outcome": outcome,
            "duration_ms": round(seconds * 1000, 1),
            "input_tokens": self._input_tokens,
            "output_tokens": self._output_tokens,
        }
        if outcome != "error" or error is None:
            return self._log(logging.INFO, "turn ended", **fields)
        setattr(error, _LOGGED, True)
        return self._log(logging.ERROR, "turn ended", _unforeseen(error), **fields, **_cause(error))

    def _as_listed(self, tool: str) -> str:
        """The model chooses the name, so the label is the entry in the agent's list that covers it."""
        listed = self._caller.info["tools"]
        return tool if tool in listed else next((entry for entry in listed if is_listed(tool, [entry])), "unknown")

    def _log(self, level: int, message: str, cause: BaseException | None = None, /, **fields: Any) -> None:
        if log.isEnabledFor(level):
            agent = self._caller.agent
            run = {"run_id": self._caller.run_id, "project": agent.project.name, "agent": agent.name}
            log.log(level, message, extra=run | fields, exc_info=cause)


def log_untraced(error: BaseException, project: Project) -> None:
    """The error of a turn's task, unless a `turn ended` line has it or the client brought it about."""
    clients = isinstance(error, UsageError | Aborted) and not isinstance(error, ConfigError)
    if not (clients or hasattr(error, _LOGGED)):
        log.error("a turn failed", extra={"project": project.name, **_cause(error)}, exc_info=_unforeseen(error))


def _cause(error: BaseException) -> dict[str, Any]:
    fields: dict[str, Any] = {"error": type(error).__name__, **_status_in(str(error))}
    # These quote nobody, and a database that fails has no trace to look in.
    if isinstance(error, ConfigError | StoreError):
        fields["detail"] = str(error)
    return fields


def _unforeseen(error: BaseException) -> BaseException | None:
    return None if isinstance(error, PepeError) else error


def _status_in(reason: str) -> dict[str, int]:
    """All that is taken from a provider's complaint, which can quote the conversation."""
    return {"status": int(found[1])} if (found := _STATUS.search(reason)) else {}
