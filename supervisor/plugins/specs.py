"""From a plugin's code and terms to the spec of its workers."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pepe.protocol.errors import PepeError
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.tools import MCP_PLUGIN
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.following import AgentGone, as_now
from pepe.supervisor.config.plugin_schema import McpEntry
from pepe.supervisor.config.secrets import Secrets, is_secret
from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.logs import Logs
from pepe.supervisor.plugins.terms import Terms, fingerprint, granted, granted_to_server, terms_of
from pepe.workers.spec import Access, Limits, Serve, Spec

_ON_TRIAL = "on trial"


@dataclass(frozen=True)
class _Resolved:
    config: Config
    found: source.Source
    terms: Terms
    spec: Spec
    values: list[str]


class Specs:
    """Always under the newest config, not a turn's own: all turns share the workers."""

    def __init__(
        self, file: ConfigFile, secrets: Secrets, logs: Logs, serve_setup: Callable[[Terms, Project], Serve]
    ) -> None:
        self.finder = source.Finder(file.home)
        self._file = file
        self._secrets = secrets
        self._logs = logs
        self._serve_setup = serve_setup
        self._resolved: dict[tuple[str, str], _Resolved] = {}

    async def for_call(self, plugin: str, agent: Agent, folder: Path | None = None) -> tuple[Terms, Spec]:
        """Raises PluginFailure. `folder` stands in for the agent's workspace."""
        resolved = await self._resolve(plugin, agent.project)
        terms, spec, home = resolved.terms, resolved.spec, self._file.home
        if terms.grants.workspace:
            workspace = folder or self._workspace(agent)
            access = replace(spec.access, workspace=workspace, writes_workspace=terms.grants.workspace == "write")
            spec = replace(spec, access=access, data_dir=home.plugin_data(plugin) / f"{agent.project.id}.{agent.id}")
        return terms, spec

    def _workspace(self, agent: Agent) -> Path:
        try:
            now, home = as_now(self._file, agent), self._file.home
        except AgentGone as error:
            raise PluginFailure(Reason.REVOKED, "its agent has been removed", at_fault=False) from error
        return home.make(home.workspace(now.project.name, now.name))

    async def for_project(self, plugin: str, project: Project) -> Spec:
        """With no workspace. Raises PluginFailure."""
        return (await self._resolve(plugin, project)).spec

    async def now(self, plugin: str, project_id: str) -> Spec | None:
        """None if the plugin or the project is gone, or the plugin could not start."""
        with suppress(PluginFailure):
            if project := self._file.current().find_project(project_id):
                return await self.for_project(plugin, project)
        return None

    async def revision_now(self, plugin: str, project_id: str) -> str:
        """Empty if the plugin or the project is gone."""
        config = self._file.current()
        with suppress(PluginFailure):
            if project := config.find_project(project_id):
                return _revision(await self._found(plugin, config), config, project)
        return ""

    def forget_stale(self, keep: Collection[tuple[str, str]]) -> None:
        """Each entry holds a whole config, and a plugin that is never called again would hold it for good."""
        config = self._file.current()
        self._resolved = {key: item for key, item in self._resolved.items() if item.config is config or key in keep}

    async def for_trial(self, plugin: str, entry: McpEntry) -> Spec:
        """For an MCP server whose entry is not in the config yet. Raises PluginFailure."""
        config = self._file.current()
        _, spec = await self._for_server(plugin, entry, config, config.project())
        return replace(spec, granted=_ON_TRIAL, project_id=_ON_TRIAL)

    async def terms(self, plugin: str, project: Project) -> Terms:
        """Raises PluginFailure."""
        return (await self._resolve(plugin, project)).terms

    def in_force(self, plugin: str, project: Project) -> Terms | None:
        """The terms of the plugin's latest call, if it has had one."""
        resolved = self._resolved.get((plugin, project.id))
        return resolved.terms if resolved else None

    def revision(self, plugin: str, project: Project) -> str:
        """Raises PluginFailure."""
        config = self._file.current()
        return _revision(self._find(plugin, config), config, project)

    def is_revoked(self, spec: Spec) -> bool:
        if spec.granted == _ON_TRIAL:
            return False
        config = self._file.current()
        resolved = self._resolved.get((spec.plugin, spec.project_id))
        if not spec.run_setup or (resolved and resolved.config is config and resolved.spec.granted == spec.granted):
            return False
        project = config.find_project(spec.project_id)
        return project is None or _granted(config, spec.plugin, project) != spec.granted

    def build(self, found: source.Source, terms: Terms, config: Config, project: Project) -> Spec:
        """With placeholders for its secrets, and no workspace."""
        home, grants, workers = self._file.home, terms.grants, config.document.workers
        limits = Limits(
            max_per_plugin=grants.max_workers or workers.max_per_plugin,
            max_total=workers.max_total,
            memory_mb=grants.memory_mb or workers.memory_mb,
            disk_mb=grants.disk_mb or workers.disk_mb,
            startup_ms=grants.startup_ms or workers.startup_ms,
            idle_ms=workers.idle_ms,
            keep_warm=grants.keep_warm,
        )
        access = Access(
            packages=terms.packages,
            read=tuple((home.root / Path(path).expanduser()).resolve() for path in grants.read_paths),
            sockets=grants.sockets,
            processes=grants.exec,
            secrets={name: terms.placeholder(name) for name in terms.bindings},
        )
        if inside := next((path for path in access.read if path.is_relative_to(home.root)), None):
            raise PluginFailure(Reason.UNCONFINED, f"its read_paths name {inside}, in Pepe's home", at_fault=False)
        return Spec(
            plugin=found.name,
            path=Path(found.path).resolve(),
            revision=_revision(found, config, project),
            granted=_granted(config, found.name, project),
            project_id=project.id,
            project=project.name,
            data_dir=home.plugin_data(found.name) / project.id,
            settings=terms.settings,
            limits=limits,
            access=access,
            home=home.root,
            private=(home.database, home.secrets, config.path.resolve()),
            allow_unconfined=terms.allow_unconfined,
            log=partial(self._logs.add, found.name),
            serve=self._serve_setup(terms, project),
        )

    async def _resolve(self, plugin: str, project: Project) -> _Resolved:
        config = self._file.current()
        resolved = self._resolved.get((plugin, project.id))
        found = await self._found(plugin, config)
        same = resolved and resolved.config is config and resolved.found == found
        if resolved and same and resolved.values == await self._held_values(resolved.terms, config):
            return resolved
        project = config.find_project(project.id) or project
        if plugin.startswith(MCP_PLUGIN):
            terms, spec = await self._for_server(plugin, _server(config, plugin), config, project)
        else:
            terms, spec = await self._for_plugin(found, config, project)
        if plugin.startswith(MCP_PLUGIN) and "url" in terms.settings:
            values = [terms.settings["url"]]
        else:
            values = [spec.access.secrets[name] for name in _held(terms, config)]
        resolved = self._resolved[plugin, project.id] = _Resolved(config, found, terms, spec, values)
        return resolved

    async def _found(self, plugin: str, config: Config) -> source.Source:
        return self._find(plugin, config) if plugin.startswith(MCP_PLUGIN) else await self.finder.find(plugin)

    async def _held_values(self, terms: Terms, config: Config) -> list[str]:
        """The secrets that its workers would be given now. One can be rotated while the config stays the same."""
        plugin = terms.plugin
        try:
            if plugin.startswith(MCP_PLUGIN) and (url := _server(config, plugin).url):
                return [await self._secrets.resolve(url, f"{plugin}.url", secret=False)]
            section = f"{plugin}.env" if plugin.startswith(MCP_PLUGIN) else f"plugins.{plugin}.secrets"
            held = _held(terms, config)
            return [await self._secrets.resolve(value, f"{section}.{name}") for name, value in held.items()]
        except PepeError as error:
            raise PluginFailure(Reason.UNAVAILABLE, str(error), at_fault=False) from error

    def _is_same(self, found: source.Source) -> bool:
        try:
            return source.find(self._file.home, found.name) == found
        except PluginFailure:
            return False

    def _find(self, plugin: str, config: Config) -> source.Source:
        if plugin.startswith(MCP_PLUGIN):
            from pepe.supervisor.plugins import mcp_terms

            return mcp_terms.source_of(plugin, _server(config, plugin))
        return source.find(self._file.home, plugin)

    async def _for_plugin(self, found: source.Source, config: Config, project: Project) -> tuple[Terms, Spec]:
        entry = config.plugin(found.name, project)
        resolve = partial(terms_of, self._file.home, found, entry)
        terms = await asyncio.to_thread(resolve) if entry.grants else resolve()
        spec = self.build(found, terms, config, project)
        if terms.grants.model_fields_set:
            spec = replace(spec, code_is_same=partial(self._is_same, found))
        if terms.grants.sockets and terms.bindings:
            spec = replace(spec, access=replace(spec.access, secrets=await self._real_secrets(terms)))
        return terms, spec

    async def _for_server(self, plugin: str, entry: McpEntry, config: Config, project: Project) -> tuple[Terms, Spec]:
        # Loaded on need, so that a run without MCP servers never pays for it.
        from pepe.supervisor.plugins import mcp_terms

        try:
            server = await mcp_terms.terms_for(plugin, entry, self._secrets)
        except PepeError as error:
            raise PluginFailure(Reason.UNAVAILABLE, str(error), at_fault=False) from error
        spec = self.build(mcp_terms.source_of(plugin, entry), server.terms, config, project)
        if server.env is not None:
            # The bridge must start the server, which then gives that right up unless it is granted `exec`.
            spec = replace(spec, access=replace(spec.access, processes=True, secrets=server.env))
        return server.terms, spec

    async def _real_secrets(self, terms: Terms) -> dict[str, str]:
        try:
            return {
                name: await self._secrets.resolve(reference, f"plugins.{terms.plugin}.secrets.{name}")
                for name, reference in terms.bindings.items()
            }
        except PepeError as error:
            raise PluginFailure(Reason.UNAVAILABLE, str(error), at_fault=False) from error


def is_outdated(running: Spec, now: Spec | None) -> bool:
    """`now` is the project's spec, which has no workspace. A workspace goes when its agent is renamed or removed."""
    if now is None or (running.access.workspace and not running.access.workspace.is_dir()):
        return True
    access = replace(running.access, workspace=None, writes_workspace=False)
    return replace(running, access=access, data_dir=now.data_dir) != now


def _held(terms: Terms, config: Config) -> Mapping[str, str]:
    """The references of the secrets whose real values are in the worker, by name."""
    if terms.plugin.startswith(MCP_PLUGIN):
        return {name: value for name, value in _server(config, terms.plugin).env.items() if is_secret(name, value)}
    return terms.bindings if terms.grants.sockets else {}


def _server(config: Config, plugin: str) -> McpEntry:
    if entry := config.document.mcp.get(plugin.removeprefix(MCP_PLUGIN)):
        return entry
    raise PluginFailure(Reason.MISSING, "it is no longer in the config", at_fault=False)


def _granted(config: Config, plugin: str, project: Project) -> str:
    if not plugin.startswith(MCP_PLUGIN):
        return granted(config.plugin(plugin, project))
    entry = config.document.mcp.get(plugin.removeprefix(MCP_PLUGIN))
    return granted_to_server(entry) if entry else "nothing"


def _revision(found: source.Source, config: Config, project: Project) -> str:
    # A change of settings or grants may be the fix, so it counts as a new revision and closes the breaker.
    terms = [config.plugin(found.name, project).model_dump(), config.document.workers.model_dump()]
    return f"{found.revision}/{fingerprint(terms)}"
