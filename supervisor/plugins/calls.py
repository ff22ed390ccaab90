"""The one way to call a plugin: its current code and terms, the breaker, a worker, and the record."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.folders import FOLDER_TOOL, folder_of
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Agent, Project
from pepe.supervisor.plugins.health import Health
from pepe.supervisor.plugins.http import Http
from pepe.supervisor.plugins.logs import Logs
from pepe.supervisor.plugins.monitor import OK
from pepe.supervisor.plugins.requests import Answers, Caller, Complete, Offers, Requests
from pepe.supervisor.plugins.specs import Specs, is_outdated
from pepe.supervisor.plugins.terms import Terms
from pepe.supervisor.usage.accounts import Accounts
from pepe.workers.background import Background
from pepe.workers.spec import Call, Spec

if TYPE_CHECKING:
    from pepe.workers.pool import Pool
    from pepe.workers.worker import Worker

LOAD = "load"
"""The target under which a failure is recorded when no call was being made."""
_REVOCATION_SECONDS = 0.25


@dataclass(frozen=True)
class Request:
    """`excused` are failures that this kind of call can meet in a healthy plugin. `offers` extends its `ctx`.

    `folder` is what a `workspace` grant gives, if that is not the agent's workspace. `answers` are offers that take
    arguments, and `bindings` stand in for the plugin's own, for the secrets that it is granted.
    """

    plugin: str
    kind: Literal["slot", "tool", "index", "hook", "transform", "event", "channel"]
    name: str
    args: Sequence[Any]
    timeout_ms: int
    check: Callable[[Any], Any]
    excused: tuple[Reason, ...] = ()
    offers: Offers = field(default_factory=dict)
    folder: Path | None = None
    answers: Answers = field(default_factory=dict)
    bindings: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def target(self) -> str:
        return self.name if self.kind in ("slot", "index") else f"{self.kind}:{self.name}"


class Plugins:
    def __init__(
        self, file: ConfigFile, secrets: Secrets, health: Health, accounts: Accounts, complete: Complete
    ) -> None:
        self.health = health
        self.secrets = secrets
        self.background = Background()
        self.logs = Logs(file.home, secrets)
        self.http = Http(secrets)
        self._requests = partial(Requests, self.http, complete, lambda project: accounts.tier(file.current(), project))
        self.specs = Specs(file, secrets, self.logs, self._requests)

    @cached_property
    def pool(self) -> "Pool":
        # Loaded on need, so that a run without plugins never pays for it.
        from pepe.workers.pool import Pool

        self.background.start(self._enforce_revocations())
        return Pool(self._failed_unseen, lambda worker: self.health.monitor.worker_changed(worker))

    @property
    def workers(self) -> list["Worker"]:
        return self.pool.workers if "pool" in vars(self) else []

    async def call(self, request: Request, caller: Caller) -> Any:
        """Raises PluginFailure, which is then on record, or BadArguments for a tool."""
        key, terms = (request.plugin, request.target, caller.agent.project.id), None
        began = time.perf_counter()
        try:
            terms, spec = await self.specs.for_call(request.plugin, caller.agent, request.folder)
            # Anyone can make a channel's call fail, and a breaker would shut out all of the plugin's channels.
            deliver = self._deliver if request.kind in ("index", "channel") else self._through_breaker
            value, ms = await deliver(terms, spec, request, caller)
        except PluginFailure as failure:
            if terms and terms.withheld and failure.at_fault and terms.withheld not in failure.detail:
                failure.detail += f" (Its grants do not hold: {terms.withheld}.)"
            ms = (time.perf_counter() - began) * 1000
            if failure.reason is Reason.TIMEOUT and failure.reason in request.excused:
                self.health.monitor.called(key, OK, ms)  # the command's own deadline
            else:
                self.health.failed(key, failure, ms)
            raise
        self.health.answered(key, ms)
        return value

    def warm_ahead(self, plugin: str, agent: Agent, folder: Path | None = None) -> None:
        self.pool.prepare()
        self.background.start(self.warm(plugin, agent, folder))

    async def warm(self, plugin: str, agent: Agent, folder: Path | None = None) -> None:
        """Start a worker ahead of need, unless the plugin keeps failing."""
        _, spec = await self.specs.for_call(plugin, agent, folder)
        if not self.health.breaker(plugin, agent.project.id).is_tripped(spec.revision):
            await self.pool.warm(spec)

    async def restart(self, plugin: str | None, project_id: str | None) -> int:
        """End these workers, in mid-call too, and return how many there were. None means every plugin, or project.

        Each plugin gets a new one at once, unless it keeps failing or its workers belong to an agent's folder.
        """
        chosen = [
            worker
            for worker in self.workers
            if worker.spec.run_setup and plugin in (None, worker.spec.plugin)
            if project_id in (None, worker.spec.project_id)
        ]
        for worker in chosen:
            worker.end(PluginFailure(Reason.UNAVAILABLE, "the operator restarted it", at_fault=False))
        for key in {(item.spec.plugin, item.spec.project_id) for item in chosen if not item.spec.access.workspace}:
            if (spec := await self.specs.now(*key)) and not self.health.breaker(*key).is_tripped(spec.revision):
                await self.pool.warm(spec)
        return len(chosen)

    async def retire_outdated(self) -> set[tuple[str, str]]:
        """Act on what has changed since each plugin's last call, without waiting for its next.

        Returns the plugins, each with a project's id, that lost an idle worker or whose breaker has closed.
        """
        changed, specs = set(), dict[tuple[str, str], Spec | None]()
        for worker in self.workers:
            if worker.spec.run_setup:
                if (key := (worker.spec.plugin, worker.spec.project_id)) not in specs:
                    specs[key] = await self.specs.now(*key)
                if is_outdated(worker.spec, specs[key]) and self.pool.retire(worker):
                    changed.add(key)
        for breaker in self.health.open_breakers():
            if not breaker.is_tripped(await self.specs.revision_now(breaker.plugin, breaker.project_id)):
                changed.add((breaker.plugin, breaker.project_id))
        self.specs.forget_stale(keep={(worker.spec.plugin, worker.spec.project_id) for worker in self.workers})
        return changed

    def is_offline(self, plugin: str, project: Project) -> bool:
        """Whether a plugin that has just been called is known to have no way to the network."""
        terms = self.specs.in_force(plugin, project)
        if terms is None or not self.pool.confining:
            return False
        return not (terms.grants.hosts or terms.grants.private_hosts or terms.grants.sockets)

    async def close(self) -> None:
        await self.background.close()
        if "pool" in vars(self):
            await self.pool.close()
        await self.http.close()
        self.health.flush()
        await self.logs.close()

    async def _through_breaker(self, terms: Terms, spec: Spec, request: Request, caller: Caller) -> tuple[Any, float]:
        breaker = self.health.breaker(spec.plugin, spec.project_id)
        probe = breaker.admit(spec.revision)
        try:
            answered = await self._deliver(terms, spec, request, caller)
        except PluginFailure as failure:
            if failure.at_fault and failure.reason not in request.excused:
                breaker.failed(spec.revision)
            raise
        finally:
            if probe:
                breaker.end_probe()
        breaker.succeeded()
        return answered

    async def _deliver(self, terms: Terms, spec: Spec, request: Request, caller: Caller) -> tuple[Any, float]:
        fields: dict[str, Any] = {
            "kind": request.kind,
            "name": request.name.removeprefix(FOLDER_TOOL) if folder_of(request.plugin) else request.name,
            "args": request.args,
            "agent": caller.info,
        }
        fields |= {"session_key": caller.session_key, "sender": caller.sender}
        if bound := {name: value for name, value in request.bindings.items() if name in terms.grants.secrets}:
            terms = replace(terms, bindings={**terms.bindings, **bound})
            fields["secrets"] = {name: terms.placeholder(name) for name in bound}
        requests = self._requests(terms, caller.agent.project, caller, request.offers, request.answers)
        call = Call(fields, requests, request.check)
        await self.pool.launcher()
        began = time.perf_counter()
        try:
            return await self.pool.call(spec, call, request.timeout_ms), (time.perf_counter() - began) * 1000
        except PluginFailure as failure:
            if requests.met_cap and failure.reason is Reason.EXCEPTION:
                failure.at_fault = False  # the project is out of money, which says nothing of the plugin
            raise

    async def _enforce_revocations(self) -> None:
        """Another process may have changed the grants, and a worker in mid-call would never notice."""
        while True:
            await asyncio.sleep(_REVOCATION_SECONDS)
            self.pool.revoke(self.specs.is_revoked)

    def _failed_unseen(self, spec: Spec, failure: PluginFailure) -> None:
        self.health.remember((spec.plugin, LOAD, spec.project_id), failure)
        # A quick failure is met again, and counted, by the next call. No call lasts long enough to meet this one.
        if failure.reason in (Reason.STARTUP_TIMEOUT, Reason.OVER_LIMIT) and spec.run_setup:
            self.health.breaker(spec.plugin, spec.project_id).failed(spec.revision)
