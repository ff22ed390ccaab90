"""Going back to the previous version of a plugin, and removing one."""

from functools import partial
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.sandbox.erase import erase
from pepe.sandbox.tasks import in_thread
from pepe.supervisor.config.file import Guard, unguarded
from pepe.supervisor.config.plugin_schema import Grants, PluginEntry
from pepe.supervisor.installing import shelf
from pepe.supervisor.installing.grants import beyond, carried, common, widened, written
from pepe.supervisor.installing.keeping import keep_handwritten
from pepe.supervisor.installing.proposal import asked_by, places
from pepe.supervisor.installing.settings import forget_secrets
from pepe.supervisor.plugins import source
from pepe.supervisor.slots.services import Services


async def rollback(services: Services, name: str) -> PluginEntry:
    """Returns the entry as it then is."""
    file, home = services.file, services.file.home
    async with shelf.locked(home) as staging:
        current, entry = source.require(home, name), file.current().plugin(name)
        kept = shelf.previous_paths(home, name)
        if entry.previous is None or not kept:
            raise UsageError(f"{name} has no previous version to go back to.")
        earlier = entry.previous.installed
        if earlier and entry.installed and earlier.source != entry.installed.source:
            remedy = f"To go back to it: pepe plugin install {earlier.source}"
            raise UsageError(f"The previous {name} came from another source. {remedy}")
        if earlier is None or await in_thread(partial(source.digest, str(kept[0]))) != earlier.sha256:
            remedy = f"To go back to it: pepe plugin install {kept[0]}"
            raise UsageError(f"The previous {name} is not as `pepe plugin install` left it. {remedy}")
        asked = await in_thread(partial(asked_by, str(kept[0]), earlier))
        asks = await in_thread(partial(asked_by, current, entry.installed))
        with shelf.swapped(home, name, kept[0], staging), file.edit() as draft:
            grants = written(_restored(draft.before.plugin(name), asked, asks))
            raw = draft.section("plugins", name)
            for key in ("installed", "grants", "previous"):
                raw.pop(key, None)
            raw |= {"installed": earlier.model_dump(exclude_defaults=True)}
            raw |= {"grants": grants} if grants else {}
        await in_thread(partial(shelf.prune_environments, home, name, file.current().plugin(name)))
    return file.current().plugin(name)


def _restored(entry: PluginEntry, asked: Grants, asks: Grants) -> Grants:
    """Of the earlier grants, those that are still held and those that only the update took away."""
    earlier = (entry.previous and entry.previous.grants) or Grants()
    dropped = beyond(earlier, carried(earlier, asked, asks))
    return common(earlier, widened(entry.grants or Grants(), dropped))


async def remove(services: Services, name: str, *, keep_data: bool, guard: Guard = unguarded) -> Path | None:
    """Pins stay, with a note of the source, so that a namesake gets them only by consent. All else goes.

    Returns where a copy of the code was kept, if it was written or edited in the home.
    """
    file, home = services.file, services.file.home
    async with shelf.locked(home):
        guard(config := file.current())
        holders = [project for project in config.projects if name in project.entry.plugins]
        record, path = config.plugin(name).installed, source.path_of(home, name)
        removed = (
            (record.source if record else path or config.plugin(name).removed)
            if any(places(config, name).values())
            else None
        )
        kept = await in_thread(partial(keep_handwritten, home, name, record)) if source.is_name(name) else None

        def forget_terms() -> None:
            with file.edit(guard) as draft:
                draft.section("plugins").pop(name, None)
                if removed:
                    draft.section("plugins", name)["removed"] = removed
                for project in holders:
                    draft.section("projects", project.name, "plugins").pop(name, None)

        if name in config.document.plugins or holders or removed:
            await in_thread(forget_terms)
        else:
            source.require(home, name)
        while path := source.path_of(home, name):
            await in_thread(partial(erase, Path(path)))
        forget_secrets(file, name, config)
        log = home.plugin_log(name)
        leftovers = [home.plugin_environments(name), *shelf.previous_paths(home, name)]
        leftovers += [] if keep_data else [home.plugin_data(name), log, log.with_suffix(".log.1")]
        for leftover in leftovers:
            await in_thread(partial(erase, leftover))
        await services.catalog.records.forget(name)
    return kept
