"""The memory slot: searching an agent's memory files, and having an occupant index them."""

import asyncio
import fcntl
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.protocol.slots import INDEX_TIMEOUT_MS, MEMORY, MemoryHit
from pepe.sandbox.folder import FolderError
from pepe.supervisor.plugins.calls import Request
from pepe.supervisor.slots import memory_files
from pepe.supervisor.slots.occupancy import Answered, Occupancy

DEFAULT_LIMIT = 20
# Shorter scraps occur in any text, so a plugin could spell its own message with them.
_SHORTEST_QUOTE = 16
_RETRY_SECONDS = 600


class IndexBusy(PepeError):
    """Another call or process is indexing with this plugin."""


async def files(slots: Occupancy) -> dict[str, str]:
    return await asyncio.to_thread(memory_files.read_memory, slots.place.workspace)


async def search(slots: Occupancy, agent_name: str, query: str, opts: dict[str, Any]) -> Answered[list[MemoryHit]]:
    limit = opts.get("limit") or DEFAULT_LIMIT

    def scan() -> list[MemoryHit]:
        return memory_files.search(memory_files.read_memory(slots.place.workspace), query, limit)

    offers = {"memory_files": lambda: files(slots)}
    answered = await slots.ask(MEMORY, (agent_name, query, opts), lambda: asyncio.to_thread(scan), offers=offers)
    return Answered(answered.value[:limit], answered.plugin)


def only_quotes(hits: list[MemoryHit], workspace: Path) -> bool:
    """Whether hits only quote the memory files, and so hold no text of the plugin's own. This blocks."""
    try:
        held = memory_files.read_memory(workspace)
    except FolderError:
        return False

    @functools.cache
    def lines(file: str) -> set[str]:
        return {form for line in held[file].split("\n") for form in (line.strip(), line.strip().lstrip("-*+# "))}

    quoted = ((hit["file"], hit["entry"].strip()) for hit in hits)
    return all(
        file in held and entry in (held[file] if len(entry) >= _SHORTEST_QUOTE else lines(file))
        for file, entry in quoted
    )


async def index(slots: Occupancy, plugin: str) -> None:
    """Call the occupant's `index`. Raises PluginFailure or IndexBusy."""
    services, agent = slots.services, slots.caller.agent
    home = services.file.home
    with open(home.make(home.locks) / f"index-{plugin}-{agent.project.id}.lock", "w") as lock:  # noqa: ASYNC230
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise IndexBusy(f"{plugin} is already indexing in project {agent.project.name}. Try again later.") from None
        digest = await _digest(slots, plugin)
        offers = {"memory_files": lambda: files(slots)}
        request = Request(plugin, "index", "index", (agent.handle,), INDEX_TIMEOUT_MS, bool, offers=offers)
        await services.plugins.call(request, slots.caller)
        await services.catalog.records.save_indexed(plugin, agent.id, digest)


def index_if_changed(slots: Occupancy) -> None:
    """Bring a pinned occupant's index up to date in the background."""
    services, agent = slots.services, slots.caller.agent

    async def refresh(plugin: str) -> None:
        key = plugin, agent.id
        listing = await services.catalog.listing(plugin, slots.caller.config, recheck=False)
        if listing.error or not listing.offers.has_index:
            return
        # Until nothing is left to do, since the files can change again while it works.
        while (digest := await _digest(slots, plugin)) not in (
            services.index_attempts.get(key),
            services.catalog.records.indexed(*key),
        ):
            services.index_attempts[key] = digest
            try:
                await index(slots, plugin)
            except IndexBusy:
                services.index_attempts.pop(key, None)
                return
            except PepeError:
                # Or a server would leave the index stale until the files next change.
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, services.index_attempts.pop, key, None)
                raise

    if plugin := slots.choice(MEMORY).plugin:
        services.plugins.background.start(refresh(plugin))


async def _digest(slots: Occupancy, plugin: str) -> str:
    revision = slots.services.plugins.specs.revision(plugin, slots.caller.agent.project)

    def compute() -> str:
        state = [revision, memory_files.read_memory(slots.place.workspace)]
        return hashlib.sha256(json.dumps(state).encode()).hexdigest()

    return await asyncio.to_thread(compute)
