"""What the installed plugins offer. A worker finds that out once for each revision of the code."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pepe.protocol.description import Description
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.folders import FOLDER_TOOL, own_name
from pepe.protocol.hooks import PII_REDACT
from pepe.protocol.tools import MCP_TOOL, RESERVED_TOOLS, ToolSpec
from pepe.sandbox.erase import erase
from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Config
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.calls import LOAD, Plugins
from pepe.supervisor.plugins.terms import Terms, terms_of
from pepe.supervisor.store.plugins import Described, PluginRecords

if TYPE_CHECKING:
    from pepe.supervisor.plugins.mcp_catalog import Servers

PATIENCE_SECONDS = 3
_TOOL_NAME_CHARACTERS = 64


@dataclass(frozen=True)
class Listing:
    """With an `error` the plugin does not load now, and `offers` is what it last offered."""

    name: str
    offers: Description
    error: str | None = None


class Catalog:
    def __init__(self, home: Home, plugins: Plugins, records: PluginRecords) -> None:
        self.records = records
        self._home = home
        self._plugins = plugins
        self._loads: dict[tuple[str, str], asyncio.Task[Listing]] = {}
        self._known: dict[str, tuple[str, Listing]] = {}

    @cached_property
    def servers(self) -> "Servers":
        # Loaded on need, so that a run without MCP servers never pays for it.
        from pepe.supervisor.plugins.mcp_catalog import Servers

        return Servers(self._plugins, self.records, self._plugins.secrets)

    async def load(self, found: source.Source, config: Config, terms: Terms | None = None) -> Description:
        """Import the code in a worker with a scratch folder. Raises PluginFailure; waits up to the start-up limit.

        `terms` are for code that is not installed yet. Settings, secrets and the network are never given.
        """
        specs = self._plugins.specs
        terms = terms or await asyncio.to_thread(terms_of, self._home, found, config.plugin(found.name))
        offline = terms.grants.model_copy(update={"hosts": [], "private_hosts": [], "sockets": False})
        spec = specs.build(found, replace(terms, grants=offline, settings={}, bindings={}), config, config.project())
        async with scratch_folder(self._home.make(self._home.plugin_data(found.name))) as scratch:
            return await self._plugins.pool.describe(replace(spec, data_dir=scratch, run_setup=False))

    async def listing(self, name: str, config: Config, *, recheck: bool = True) -> Listing:
        """Waits a few seconds at most. Without `recheck`, not at all for code that is known not to load."""
        if name == PII_REDACT:
            return Listing(name, Description(has_transform=True, redacts=True))
        try:
            found = await self._plugins.specs.finder.find(name)
            if name in self._known and self._known[name][0] == found.revision:
                return self._known[name][1]
            stored = self.records.described(name)
            last = Description.checked(stored.description) if stored and stored.description else Description()
            current = stored if stored and stored.revision == found.revision else None
            if current and current.error is None:
                return self._keep(found, Listing(name, last))
            if (load := self._loads.get((name, found.revision))) is None or (recheck and load.done()):
                load = self._plugins.background.start(self._describe(found, config, last))
                self._loads = {key: task for key, task in self._loads.items() if key[0] != name}
                self._loads[name, found.revision] = load
            if current and not recheck:
                return Listing(name, last, current.error)
            await self._plugins.pool.launcher()
        except PluginFailure as failure:
            return Listing(name, Description(), failure.detail)
        await asyncio.wait([load], timeout=PATIENCE_SECONDS)
        if load.done():
            return load.result()
        slow = f"it was still loading after {PATIENCE_SECONDS} s"
        slow += "" if name in self._home.folder_plugins else f"; `pepe plugin install {found.path}` waits for it"
        return self._failed(found, config, last, PluginFailure(Reason.STARTING, slow))

    async def listings(self, config: Config, *, recheck: bool = True) -> list[Listing]:
        """Every plugin, each with only the tools whose names are its own."""
        if self._home.folder is None:
            return await self._installed(config, recheck)
        installed, found = await asyncio.gather(
            self._installed(config, recheck),
            asyncio.gather(*(self.listing(name, config, recheck=recheck) for name in self._home.folder_plugins)),
        )
        # A folder can put any name with the prefix on an agent's list, so no installed tool may answer to one.
        offered = (tool.name for item in installed for tool in item.offers.tools)
        reserved = {name: "of a folder" for name in offered if name.startswith(FOLDER_TOOL)}
        # These names are claimed in memory only: no installed plugin ever finds one taken.
        owners: dict[str, str] = {}
        return [*(_own_tools_only(item, reserved) for item in installed), *(_prefixed(item, owners) for item in found)]

    async def offering(self, tools: Collection[str], config: Config) -> list[Listing]:
        """As `listings`, but with these tools alone, while the owner of each still offers it."""
        owners = {tool: owner for tool in tools if (owner := self.records.tool_owner(tool))}
        if self._home.folder is None and len(owners) == len(tools):
            found = {name: await self.listing(name, config, recheck=False) for name in set(owners.values())}
            offered = {(tool.name, name) for name, item in found.items() for tool in item.offers.tools}
            if offered.issuperset(owners.items()):
                return [_own_tools_only(_among(item, owners), owners) for item in found.values()]
        return await self.listings(config, recheck=False)

    async def _installed(self, config: Config, recheck: bool) -> list[Listing]:
        names = source.installed(self._home)
        found = await asyncio.gather(*(self.listing(name, config, recheck=recheck) for name in names))
        offered = [(tool.name, item.name) for item in found for tool in item.offers.tools]
        owners = self.records.tool_owners()
        # A plugin that fails to load keeps its names, or another could take them and their approvals.
        unsure = {item.name for item in found if item.error}
        released = {pair for pair in owners.items() if pair[1] not in unsure}.difference(offered)
        claimed = [pair for pair in offered if pair[0] not in owners or (pair[0], owners[pair[0]]) in released]
        if released or claimed:
            await self.records.move_tools(released, claimed)
            owners = self.records.tool_owners()
        return [_own_tools_only(item, owners) for item in found]

    def remember(self, found: source.Source, description: Description) -> Listing:
        self.records.save_described(found.name, Described(found.revision, description.to_json(), None))
        return self._keep(found, Listing(found.name, description))

    def _keep(self, found: source.Source, listing: Listing) -> Listing:
        self._known[found.name] = found.revision, listing
        return listing

    async def _describe(self, found: source.Source, config: Config, last: Description) -> Listing:
        try:
            return self.remember(found, await self.load(found, config))
        except PluginFailure as failure:
            if not failure.at_fault:
                self._loads.pop((found.name, found.revision), None)  # so that the next turn tries again
            return self._failed(found, config, last, failure)

    def _failed(self, found: source.Source, config: Config, last: Description, failure: PluginFailure) -> Listing:
        self._plugins.health.remember((found.name, LOAD, config.project().id), failure)
        if failure.at_fault:
            self.records.save_described(found.name, Described(found.revision, last.to_json(), failure.detail))
        return Listing(found.name, last, failure.detail)


@asynccontextmanager
async def scratch_folder(parent: Path) -> AsyncIterator[Path]:
    """A data folder for code that is only being looked at."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # noqa: ASYNC240
    scratch = Path(tempfile.mkdtemp(prefix="load-", dir=parent))
    try:
        yield scratch
    finally:
        with suppress(OSError):
            await to_the_end(asyncio.to_thread(erase, scratch))


def taken_by(tool: ToolSpec, plugin: str, owners: dict[str, str]) -> str | None:
    """Who has this tool's name, if the plugin does not."""
    if tool.name.lower() in RESERVED_TOOLS or tool.name.startswith(MCP_TOOL):
        return "a builtin tool"
    owner = owners.get(tool.name, plugin)
    return None if owner == plugin else f"the plugin {owner}"


def _prefixed(listing: Listing, owners: dict[str, str]) -> Listing:
    """A folder's plugin, with its tools as the model sees them. They are added to `owners`."""
    tools, problems = [], list(listing.offers.problems)
    for tool in listing.offers.tools:
        if len(name := FOLDER_TOOL + tool.name) > _TOOL_NAME_CHARACTERS:
            problems.append(f"the tool {tool.name} is off: its name is too long")
        elif (owner := owners.setdefault(name, listing.name)) != listing.name:
            problems.append(f"the tool {tool.name} is off: its name belongs to the plugin {own_name(owner)}")
        else:
            tools.append(replace(tool, name=name))
    return replace(listing, offers=replace(listing.offers, tools=tuple(tools), problems=tuple(problems)))


def _among(listing: Listing, names: Collection[str]) -> Listing:
    """Without its other tools, whose owners have not been looked up."""
    tools = tuple(tool for tool in listing.offers.tools if tool.name in names)
    return listing if tools == listing.offers.tools else replace(listing, offers=replace(listing.offers, tools=tools))


def _own_tools_only(listing: Listing, owners: dict[str, str]) -> Listing:
    tools, problems = [], list(listing.offers.problems)
    for tool in listing.offers.tools:
        if owner := taken_by(tool, listing.name, owners):
            problems.append(f"the tool {tool.name} is off: its name belongs to {owner}")
        else:
            tools.append(tool)
    if len(tools) == len(listing.offers.tools):
        return listing
    return replace(listing, offers=replace(listing.offers, tools=tuple(tools), problems=tuple(problems)))
