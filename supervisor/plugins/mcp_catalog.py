"""What the MCP servers offer. A list is stored, so that a turn waits only for a server that was never heard."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pepe.protocol.description import Description
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.tools import MCP_PLUGIN, ToolSpec, server_of
from pepe.supervisor.config.plugin_schema import McpEntry
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Config, Project
from pepe.supervisor.plugins import mcp_terms
from pepe.supervisor.plugins.calls import LOAD, Plugins
from pepe.supervisor.plugins.catalog import Listing, scratch_folder
from pepe.supervisor.store.plugins import Described, PluginRecords

_RETRY_SECONDS = 30


class Servers:
    """Methods take a server's own name. A listing bears the name under which it runs: `mcp.NAME`.

    A list can quote the server's data, so each project has its own. It starts with the trial's, made with no data.
    """

    def __init__(self, plugins: Plugins, records: PluginRecords, secrets: Secrets) -> None:
        self._plugins = plugins
        self._records = records
        self._secrets = secrets
        self._asking: dict[str, tuple[float, asyncio.Task[Listing]]] = {}
        self._heard: dict[str, Description] = {}

    async def listings(
        self, config: Config, names: Iterable[str] | None = None, project: Project | None = None
    ) -> list[Listing]:
        """As last heard. A server that has changed or failed since is asked again, in the background."""
        known = config.document.mcp
        wanted = [name for name in (known if names is None else names) if name in known]
        return await asyncio.gather(*(self._listing(name, known[name], project or config.project()) for name in wanted))

    def last_heard(self, name: str, entry: McpEntry, project: Project) -> Listing:
        """Without starting anything. A server that was never heard offers nothing."""
        stored = self._stored(MCP_PLUGIN + name, entry, project)
        return Listing(MCP_PLUGIN + name, _offers(stored), stored.error if stored else None)

    async def ask(self, name: str, entry: McpEntry, project: Project) -> Listing:
        """Start the server, which then stays for calls, and store what it offers or why it fails."""
        plugin = MCP_PLUGIN + name
        try:
            await self._plugins.pool.ready(await self._plugins.specs.for_project(plugin, project))
            if (offers := self._running(plugin, project)) is None:
                raise PluginFailure(Reason.UNAVAILABLE, "it was ended as soon as it had started", at_fault=False)
            return await self.remember(name, entry, offers, project)
        except PluginFailure as failure:
            failure.detail = self.explained(failure, plugin, entry)
            self._plugins.health.remember((plugin, LOAD, project.id), failure)
            last = _offers(self._stored(plugin, entry, project))
            failed = Described(mcp_terms.source_of(plugin, entry).revision, last.to_json(), failure.detail)
            await self._records.save_described(_key(plugin, project), failed)
            return Listing(plugin, last, failure.detail)

    async def trial(self, name: str, entry: McpEntry) -> Description:
        """The entry need not be in the config. Raises PluginFailure."""
        plugin = MCP_PLUGIN + name
        try:
            spec = await self._plugins.specs.for_trial(plugin, entry)
            async with scratch_folder(spec.data_dir.parent) as scratch:
                return await self._plugins.pool.describe(replace(spec, data_dir=scratch))
        except PluginFailure as failure:
            failure.detail = self.explained(failure, plugin, entry)
            raise

    def explained(self, failure: PluginFailure, plugin: str, entry: McpEntry | None = None) -> str:
        """A failure's detail, fit to show."""
        detail = mcp_terms.reworded(failure.detail, plugin)
        # A server at a URL writes nothing to our log.
        if failure.reason in (Reason.CRASH, Reason.STARTUP_TIMEOUT) and not (entry and entry.url):
            detail += f"; `pepe plugin logs {plugin}` shows what the server wrote"
        return self._secrets.mask(detail)

    async def remember(
        self, name: str, entry: McpEntry, offers: Description, project: Project | None = None
    ) -> Listing:
        plugin = MCP_PLUGIN + name
        # Whatever a worker says, it offers tools under its own server's name and nothing else.
        own = (tool for tool in offers.tools if server_of(tool.name) == name)
        tools = tuple(ToolSpec(tool.name, *self._masked([tool.description, tool.parameters])) for tool in own)
        offers = Description(tools=tools, problems=tuple(map(self._secrets.mask, offers.problems)))
        described = Described(mcp_terms.source_of(plugin, entry).revision, offers.to_json(), None)
        await self._records.save_described(_key(plugin, project), described)
        return Listing(plugin, offers)

    async def keep_up(self, name: str, config: Config, project: Project) -> None:
        """After a call, which may have started the server anew."""
        entry, offers = config.document.mcp.get(name), self._running(MCP_PLUGIN + name, project)
        if entry and offers and self._heard.get(_key(name, project)) is not offers:
            self._heard[_key(name, project)] = offers
            await self.remember(name, entry, offers, project)

    def _stored(self, plugin: str, entry: McpEntry, project: Project) -> Described | None:
        found = [item for owner in (project, None) if (item := self._records.described(_key(plugin, owner)))]
        revision = mcp_terms.source_of(plugin, entry).revision
        return next((item for item in found if item.revision == revision), found[0] if found else None)

    def _masked(self, value: Any) -> Any:
        """A server can quote its settings in a description or a default."""
        if isinstance(value, dict):
            return {key: self._masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._masked(item) for item in value]
        return self._secrets.mask(value) if isinstance(value, str) else value

    def _running(self, plugin: str, project: Project) -> Description | None:
        """Each worker asks for the tools as it starts, so the newest one knows best."""
        workers = [worker for worker in self._plugins.pool.workers if worker.spec.group[:2] == (plugin, project.id)]
        return next((worker.description for worker in reversed(workers) if worker.description), None)

    async def _listing(self, name: str, entry: McpEntry, project: Project) -> Listing:
        plugin = MCP_PLUGIN + name
        stored = self._stored(plugin, entry, project)
        listing = Listing(plugin, _offers(stored))
        if stored is None or stored.revision != mcp_terms.source_of(plugin, entry).revision:
            asking = self._ask_once(name, entry, project, again_after=0)
            return listing if listing.offers.tools else await asyncio.shield(asking)
        if stored.error:
            self._ask_once(name, entry, project, again_after=_RETRY_SECONDS)
        return replace(listing, error=stored.error)

    def _ask_once(self, name: str, entry: McpEntry, project: Project, *, again_after: float) -> asyncio.Task[Listing]:
        began, task = self._asking.get(_key(name, project), (0.0, None))
        if task is None or (task.done() and time.monotonic() >= began + again_after):
            task = self._plugins.background.start(self.ask(name, entry, project))
            self._asking[_key(name, project)] = time.monotonic(), task
        return task


def _key(name: str, project: Project | None) -> str:
    return f"{name}@{project.id}" if project else name


def _offers(stored: Described | None) -> Description:
    return Description.checked(stored.description) if stored and stored.description else Description()
