"""What manage_plugin does."""

import tempfile
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from pepe.protocol.errors import PepeError, ToolError
from pepe.protocol.text import one_line
from pepe.protocol.tools import MCP_PLUGIN
from pepe.sandbox.erase import erase
from pepe.sandbox.tasks import in_thread
from pepe.supervisor.config.view import Config
from pepe.supervisor.installing import undoing
from pepe.supervisor.installing.install import install_ungranted
from pepe.supervisor.installing.manifest import read_manifest
from pepe.supervisor.installing.reached import fetch_within
from pepe.supervisor.installing.sources import BUNDLED, BY_CHAT, Fetched, bundled_plugins
from pepe.supervisor.installing.wording import in_words
from pepe.supervisor.management import claims
from pepe.supervisor.management.authority import acting, require_home
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.tools.tool import Output, ToolContext

_INSTALL = "pepe plugin install SOURCE"
_STRANGER = Outside("manage_plugin")


async def listed(ctx: ToolContext) -> Output:
    services = ctx.slots.services
    config = services.file.current()
    project = acting(ctx, config).project
    found = [item for item in await services.catalog.listings(config) if claims.concerns(config, project, item)]
    return in_their_words(ctx, "\n".join(map(described, found)) or "There are no plugins.", found)


def described(listing: Listing) -> str:
    offers, name = listing.offers, listing.name.removeprefix(MCP_PLUGIN)
    if listing.error:
        # The cause can hold paths and text from the installation, or from another project's call.
        return f"{name}: does not load; `pepe doctor` tells the operator why"
    kinds = {
        f"can occupy the {offers.slot} slot": offers.slot,
        "can be a hook": offers.has_hook or offers.has_transform,
        "can be an observer": offers.events,
        "can be a channel's provider": offers.channel,
        f"has the tools {', '.join(tool.name for tool in offers.tools)}": offers.tools,
    }
    return f"{name}: {'; '.join(kind for kind, has in kinds.items() if has) or 'offers nothing'}"


def in_their_words(ctx: ToolContext, text: str, quoted: Sequence[Listing]) -> Output:
    """Tool names and descriptions are the plugin's text, so they taint unless it is trusted."""
    outsides = [found for item in quoted if item.offers.tools and (found := ctx.slots.outside(item.name))]
    for outside in outsides:
        ctx.taint.add(outside)
    return Output(text, outside=outsides[0] if outsides else None)


def failed(ctx: ToolContext, error: PepeError, outside: Outside) -> Output:
    """Only a ToolError is known to be wholly in our own words."""
    text = ctx.slots.services.secrets.mask(str(error))
    return Output(text, error=True, outside=None if isinstance(error, ToolError) else outside)


async def scan(ctx: ToolContext, src: str) -> Output:
    home = ctx.slots.services.file.home
    staging = Path(tempfile.mkdtemp(prefix="scan-", dir=home.make(home.cache)))
    try:
        fetched = await _fetch(ctx, src, staging)
        return Output(await in_thread(partial(_scanned, fetched)), outside=_STRANGER)
    except PepeError as error:
        return failed(ctx, error, _STRANGER)
    finally:
        await in_thread(partial(erase, staging))


def _scanned(fetched: Fetched) -> str:
    manifest = read_manifest(fetched.path)
    asks = [*in_words(manifest.asks), *in_words(manifest.wishes)]
    return (
        f"{fetched.name}, sha256 {source.digest(str(fetched.path))}. None of its code was run or judged.\n"
        f"It asks to: {'; '.join(asks) or 'do nothing that needs a grant'}.\n"
        f"Its dependencies: {', '.join(manifest.dependencies) or 'none'}."
    )


async def install(ctx: ToolContext, src: str) -> Output:
    services = ctx.slots.services
    require_home(ctx, services.file.current(), _INSTALL)

    def guard(config: Config, name: str, tools: Collection[str]) -> None:
        require_home(ctx, config, _INSTALL)
        claims.require_unclaimed(config, name, tools, _INSTALL)

    async def obtain(staging: Path) -> Fetched:
        fetched = await _fetch(ctx, src, staging)
        await in_thread(partial(_require_new, ctx, fetched))
        return fetched

    try:
        done = await install_ungranted(services, obtain, guard)
    except PepeError as error:
        return failed(ctx, error, _STRANGER)
    name, lines = done.listing.name, [f"Installed {described(done.listing)}.", *done.listing.offers.problems]
    lines.append("Its tools reach only the agents that list them.")
    if asks := in_words(done.proposal.manifest.asks):
        accept = f"`pepe plugin show {name}` tells the operator how to grant that"
        lines.append(f"It has no grants, though it asks to: {'; '.join(asks)}. {accept}.")
    return Output("\n".join(lines), outside=_STRANGER)


async def _fetch(ctx: ToolContext, src: str, staging: Path) -> Fetched:
    file = ctx.slots.services.file
    return await fetch_within(file.home, src, staging, ctx.reach, acting(ctx, file.current()).entry.fetch_hosts)


def _require_new(ctx: ToolContext, fetched: Fetched) -> None:
    file, name = ctx.slots.services.file, fetched.name
    if source.path_of(file.home, name):
        raise ToolError(f"{name} is installed already, and chat replaces no plugin. Remove it first.")
    if name.lower() in bundled_plugins() and not fetched.source.startswith(BY_CHAT + BUNDLED):
        raise ToolError(f"The name {name} belongs to a bundled plugin. Rename the plugin.")
    claims.require_no_data(file.home, name, _INSTALL)
    if acting(ctx, file.current()).entry.fetch_hosts is not None and read_manifest(fetched.path).dependencies:
        raise ToolError(f"Its dependencies would be fetched past your fetch_hosts. The operator can use `{_INSTALL}`.")


async def remove(ctx: ToolContext, name: str) -> Output:
    services, command = ctx.slots.services, f"pepe plugin remove {one_line(name, 64)}"
    config = services.file.current()
    require_home(ctx, config, command)
    source.require(services.file.home, name)
    tools = [tool.name for tool in (await services.catalog.listing(name, config, recheck=False)).offers.tools]

    def guard(now: Config) -> None:
        require_home(ctx, now, command)
        claims.require_unclaimed(now, name, tools, command)

    guard(config := services.file.current())
    record = config.plugin(name).installed
    keep_data = not (record and record.source.startswith(BY_CHAT))
    await undoing.remove(services, name, keep_data=keep_data, guard=guard)
    return Output(f"Removed {name}{', and kept its data' if keep_data else ' and its data'}.")
