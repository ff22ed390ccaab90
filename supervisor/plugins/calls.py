"""The one way to call a plugin: its current code, the breaker, a worker, a checked answer, and the record."""

import hashlib
import json
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pepe.protocol.context import UsageTier
from pepe.protocol.errors import PepeError
from pepe.protocol.events import Emit
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.slots import AgentInfo, WrongShape
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.background import Background
from pepe.supervisor.plugins.health import Health
from pepe.supervisor.plugins.logs import Logs
from pepe.workers.spec import Call, Limits, Spec

if TYPE_CHECKING:
    from pepe.workers.pool import Pool

LOAD = "load"
"""The target under which a failure is recorded when no call was being made."""


@dataclass(frozen=True)
class Caller:
    """On whose behalf plugins are called, under which config."""

    config: Config
    agent: Agent
    info: AgentInfo
    emit: Emit
    session_key: str | None = None
    sender: str | None = None

    @property
    def usage_tier(self) -> UsageTier:
        """No project has a spending cap, and one without a cap is `normal`."""
        return "normal"


@dataclass(frozen=True)
class Request:
    """`excused` are failures that this kind of call can meet in a healthy plugin. `offers` extends its `ctx`."""

    plugin: str
    kind: Literal["slot", "tool", "index"]
    name: str
    args: Sequence[Any]
    timeout_ms: int
    check: Callable[[Any], Any]
    excused: tuple[Reason, ...] = ()
    offers: Mapping[str, Callable[[], Awaitable[Any]]] = field(default_factory=dict)

    @property
    def target(self) -> str:
        return f"tool:{self.name}" if self.kind == "tool" else self.name


class Plugins:
    def __init__(self, file: ConfigFile, secrets: Secrets, health: Health) -> None:
        self.health = health
        self.background = Background()
        self._file = file
        self._home = file.home
        self.logs = Logs(file.home, secrets)
        self._specs: dict[tuple[str, str], tuple[Config, source.Source, Spec]] = {}

    @cached_property
    def pool(self) -> "Pool":
        # Loaded on need, so that a run without plugins never pays for it.
        from pepe.workers.pool import Pool

        return Pool(self._failed_unseen)

    async def call(self, request: Request, caller: Caller) -> Any:
        """Raises PluginFailure, which is then on record, or BadArguments for a tool."""
        key = request.plugin, request.target, caller.agent.project.id
        try:
            spec = self.spec(request.plugin, caller.agent.project)
            if request.kind == "index":
                value, ms = await self._deliver(spec, request, caller)
            else:
                value, ms = await self._through_breaker(spec, request, caller)
        except PluginFailure as failure:
            if not (failure.reason is Reason.TIMEOUT and failure.reason in request.excused):
                self.health.failed(key, failure)
            raise
        self.health.answered(key, ms)
        return value

    async def warm(self, plugin: str, project: Project) -> None:
        """Start a worker ahead of need, unless the plugin keeps failing."""
        spec = self.spec(plugin, project)
        if not self.health.breaker(plugin, project.id).is_tripped(spec.revision):
            await self.pool.warm(spec)

    def spec(self, plugin: str, project: Project) -> Spec:
        """Under the newest config, not a turn's own: all turns share the workers."""
        found, config = source.find(self._home, plugin), self._file.current()
        cached = self._specs.get((plugin, project.id))
        if cached is None or cached[0] is not config or cached[1] != found:
            cached = self._specs[plugin, project.id] = config, found, self.spec_of(found, config, project)
        return cached[2]

    def spec_of(self, found: source.Source, config: Config, project: Project) -> Spec:
        entry, workers = config.plugin(found.name), config.document.workers
        limits = Limits(**{name: getattr(workers, name) for name in type(workers).model_fields})
        # A change of settings may be the fix, so it counts as a new revision and closes the breaker.
        settings = hashlib.sha256(json.dumps([entry.settings, vars(limits)]).encode()).hexdigest()[:16]
        return Spec(
            plugin=found.name,
            path=Path(found.path).resolve(),
            revision=f"{found.revision}/{settings}",
            project_id=project.id,
            project=project.name,
            data_dir=self._home.plugin_data(found.name) / project.id,
            settings=entry.settings,
            limits=limits,
            private=(self._home.database, self._home.secrets, config.path.resolve()),
            allow_unconfined=entry.allow_unconfined,
            log=partial(self.logs.add, found.name),
        )

    async def close(self) -> None:
        await self.background.close()
        if "pool" in vars(self):
            await self.pool.close()
        self.health.flush()
        await self.logs.close()

    async def _through_breaker(self, spec: Spec, request: Request, caller: Caller) -> tuple[Any, float]:
        breaker = self.health.breaker(spec.plugin, spec.project_id)
        probe = breaker.admit(spec.revision)
        try:
            answered = await self._deliver(spec, request, caller)
        except PluginFailure as failure:
            if failure.at_fault and failure.reason not in request.excused:
                breaker.failed(spec.revision)
            raise
        finally:
            if probe:
                breaker.end_probe()
        breaker.succeeded()
        return answered

    async def _deliver(self, spec: Spec, request: Request, caller: Caller) -> tuple[Any, float]:
        async def serve(name: str) -> Any:
            if name == "usage_tier":
                return caller.usage_tier
            if name not in request.offers:
                raise PepeError(f"ctx.{name[:60]}() is not offered to this call")
            return await request.offers[name]()

        fields = {"kind": request.kind, "name": request.name, "args": request.args}
        call = Call({**fields, "agent": caller.info, "session_key": caller.session_key, "sender": caller.sender}, serve)
        launcher = await self.pool.launcher()
        began = time.perf_counter()
        value = await self.pool.call(spec, call, request.timeout_ms)
        try:
            return request.check(value), (time.perf_counter() - began) * 1000
        except WrongShape as error:
            failure = PluginFailure(Reason.MALFORMED, str(error))
            failure.may_have_acted = launcher.obstacle is not None
            raise failure from error

    def _failed_unseen(self, spec: Spec, failure: PluginFailure) -> None:
        self.health.remember((spec.plugin, LOAD, spec.project_id), failure)
        # A quick failure is met again, and counted, by the next call. No call lasts long enough to meet this one.
        if failure.reason is Reason.STARTUP_TIMEOUT and spec.run_setup:
            self.health.breaker(spec.plugin, spec.project_id).failed(spec.revision)
