"""What the MCP servers offer. A list is stored, so that a turn waits only for a server that was never heard."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pepe.protocol.description import Description
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.tools import MCP_PLUGIN, ToolSpec, server_of
from pepe.supervisor.config.schema import McpEntry
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Config, Project
from pepe.supervisor.plugins import mcp_terms
from pepe.supervisor.plugins.calls import LOAD, Plugins
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.store.plugins import Described, PluginRecords

_RETRY_SECONDS = 30


class Servers:
    """Methods take a server's own name. A listing bears the name under which it runs: `mcp.NAME`."""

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

    async def ask(self, name: str, entry: McpEntry, project: Project) -> Listing:
        """Start the server, which then stays for calls, and store what it offers or why it fails."""
        plugin = MCP_PLUGIN + name
        try:
            await self._plugins.pool.ready(await self._plugins.specs.for_project(plugin, project))
            if (offers := self._running(plugin)) is None:
                raise PluginFailure(Reason.UNAVAILABLE, "it was ended as soon as it had started", at_fault=False)
            return await self.remember(name, entry, offers)
        except PluginFailure as failure:
            failure.detail = self.explained(failure, plugin)
            self._plugins.health.remember((plugin, LOAD, project.id), failure)
            last = _offers(self._records.described(plugin))
            failed = Described(mcp_terms.source_of(plugin, entry).revision, last.to_json(), failure.detail)
            await asyncio.wrap_future(self._records.save_described(plugin, failed))
            return Listing(plugin, last, failure.detail)

    async def trial(self, name: str, entry: McpEntry) -> Description:
        """The entry need not be in the config. Raises PluginFailure."""
        plugin = MCP_PLUGIN + name
        try:
            return await self._plugins.pool.describe(await self._plugins.specs.for_trial(plugin, entry))
        except PluginFailure as failure:
            failure.detail = self.explained(failure, plugin)
            raise

    def explained(self, failure: PluginFailure, plugin: str) -> str:
        """A failure's detail, fit to show."""
        detail = mcp_terms.reworded(failure.detail, plugin)
        if failure.reason in (Reason.CRASH, Reason.STARTUP_TIMEOUT):
            detail += f"; what the server wrote is in logs/plugins/{plugin}.log in Pepe's home"
        return self._secrets.mask(detail)

    async def remember(self, name: str, entry: McpEntry, offers: Description) -> Listing:
        plugin = MCP_PLUGIN + name
        # Whatever a worker says, it offers tools under its own server's name and nothing else.
        own = (tool for tool in offers.tools if server_of(tool.name) == name)
        tools = tuple(ToolSpec(tool.name, *self._masked([tool.description, tool.parameters])) for tool in own)
        offers = Description(tools=tools, problems=tuple(map(self._secrets.mask, offers.problems)))
        described = Described(mcp_terms.source_of(plugin, entry).revision, offers.to_json(), None)
        await asyncio.wrap_future(self._records.save_described(plugin, described))
        return Listing(plugin, offers)

    async def keep_up(self, name: str, config: Config) -> None:
        """After a call, which may have started the server anew."""
        entry, offers = config.document.mcp.get(name), self._running(MCP_PLUGIN + name)
        if entry and offers and self._heard.get(name) is not offers:
            self._heard[name] = offers
            await self.remember(name, entry, offers)

    def _masked(self, value: Any) -> Any:
        """A server can quote its settings in a description or a default."""
        if isinstance(value, dict):
            return {key: self._masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._masked(item) for item in value]
        return self._secrets.mask(value) if isinstance(value, str) else value

    def _running(self, plugin: str) -> Description | None:
        """Each worker asks for the tools as it starts, so the newest one knows best."""
        workers = [worker for worker in self._plugins.pool.workers if worker.spec.plugin == plugin]
        return next((worker.description for worker in reversed(workers) if worker.description), None)

    async def _listing(self, name: str, entry: McpEntry, project: Project) -> Listing:
        plugin = MCP_PLUGIN + name
        stored = self._records.described(plugin)
        listing = Listing(plugin, _offers(stored))
        if stored is None or stored.revision != mcp_terms.source_of(plugin, entry).revision:
            asking = self._ask_once(name, entry, project, again_after=0)
            return listing if listing.offers.tools else await asyncio.shield(asking)
        if stored.error:
            self._ask_once(name, entry, project, again_after=_RETRY_SECONDS)
        return replace(listing, error=stored.error)

    def _ask_once(self, name: str, entry: McpEntry, project: Project, *, again_after: float) -> asyncio.Task[Listing]:
        began, task = self._asking.get(name, (0.0, None))
        if task is None or (task.done() and time.monotonic() >= began + again_after):
            task = self._plugins.background.start(self.ask(name, entry, project))
            self._asking[name] = time.monotonic(), task
        return task


def _offers(stored: Described | None) -> Description:
    return Description.checked(stored.description) if stored and stored.description else Description()
