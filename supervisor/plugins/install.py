"""Installing and removing plugins. New code is loaded in a confined worker before it replaces anything."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from pepe.protocol import limits
from pepe.protocol.description import Description
from pepe.protocol.errors import UsageError
from pepe.protocol.failures import PluginFailure, Reason
from pepe.sandbox.erase import erase
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.catalog import Catalog, Listing, taken_by
from pepe.supervisor.plugins.terms import NO_GRANTS, Terms

_PLUGIN_BYTES = 1024 * limits.MIB


async def install(file: ConfigFile, catalog: Catalog, given: Path, *, force: bool, allow_unconfined: bool) -> Listing:
    """With `force`, code that does not load is installed all the same."""
    home, config = file.home, file.current()
    name, origin = _identify(home, given)
    current = source.path_of(home, name)
    in_place = current is not None and origin.samefile(current)
    if not in_place:
        _check_target(home.plugins / origin.name, current, force)
    if current is None:
        await asyncio.wrap_future(catalog.records.forget(name))
    with tempfile.TemporaryDirectory(prefix=".install-", dir=home.make(home.plugins)) as staging:
        candidate = origin if in_place else await asyncio.to_thread(_copy, origin, Path(staging, origin.name))
        description, error = None, None
        terms = Terms(name, NO_GRANTS, {}, {}, None, allow_unconfined or config.plugin(name).allow_unconfined)
        try:
            description = await catalog.load(source.at(name, str(candidate)), config, terms)
        except PluginFailure as failure:
            if not force or failure.reason is Reason.UNCONFINED:
                said = _refusal(name, failure).replace(str(candidate.resolve()), str(origin))
                raise UsageError(said) from failure
            error = failure.detail
        if description:
            await catalog.listings(config, recheck=False)
            _check_tool_names(name, description, catalog.records.tool_owners())
        if allow_unconfined:
            with file.edit() as draft:
                draft.section("plugins", name)["allow_unconfined"] = True
        if not in_place:
            _swap(candidate, home.plugins / origin.name, current)
    if description is None:
        return Listing(name, Description(), error)
    catalog.remember(source.find(home, name), description)
    return next(item for item in await catalog.listings(file.current(), recheck=False) if item.name == name)


async def remove(file: ConfigFile, catalog: Catalog, name: str, *, keep_data: bool) -> None:
    """Pins stay, and show as stale. Settings and consent go, so that a namesake inherits none."""
    home = file.home
    source.require(home, name)
    if name in file.current().document.plugins:
        with file.edit() as draft:
            draft.section("plugins").pop(name, None)
    while path := source.path_of(home, name):
        erase(Path(path))
    log = home.plugin_log(name)
    for leftover in () if keep_data else (home.plugin_data(name), log, log.with_suffix(".log.1")):
        await asyncio.to_thread(erase, leftover)
    await asyncio.wrap_future(catalog.records.forget(name))


def _identify(home: Home, given: Path) -> tuple[str, Path]:
    path = Path(os.path.abspath(given.expanduser()))
    if path.name == source.ENTRY and path.is_file():
        path = path.parent
    if not path.exists():
        raise UsageError(f"There is no file or folder {given}.")
    if not ((path / source.ENTRY).is_file() if path.is_dir() else path.is_file() and path.suffix == ".py"):
        raise UsageError(f"{given} is not a plugin. Give a .py file, or a folder that holds {source.ENTRY}.")
    name = path.name if path.is_dir() else path.stem
    if not source.is_name(name):
        rule = "start with a letter or digit, use only those, '_' and '-', and avoid 'builtin'"
        raise UsageError(f"{name!r} cannot name a plugin. Rename {given}: {rule}.")
    if twin := next(
        (other for other in source.installed(home) if other != name and other.lower() == name.lower()), None
    ):
        raise UsageError(f"{name!r} differs only by case from the plugin {twin}. Rename it, or remove that one.")
    if home.root.is_relative_to(path.resolve()):
        raise UsageError(f"{given} holds Pepe's home. Put the plugin in a folder of its own.")
    return name, path


def _copy(origin: Path, target: Path) -> Path:
    copies = [(origin, target)]
    if origin.is_dir():
        copies = [(Path(entry.path), target / relative) for relative, entry in source.files(str(origin))]
        # A copy would turn a link to the user's own files into a file that the plugin can read.
        for path, _ in copies:
            if not path.is_file() or not path.resolve().is_relative_to(origin.resolve()):
                raise UsageError(f"{path} is not a regular file within the plugin's folder. Replace it with a copy.")
    if sum(path.stat().st_size for path, _ in copies) > _PLUGIN_BYTES:
        raise UsageError(f"{origin} is over the limit of {_PLUGIN_BYTES // limits.MIB} MiB for a plugin.")
    for path, copy in copies:
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return target


def _check_target(target: Path, current: str | None, force: bool) -> None:
    if os.path.lexists(target) and str(target) != current:
        raise UsageError(f"{target} is in the way, and is no plugin. Move it elsewhere first.")
    if current and os.path.isdir(current) and not force and any(name[0] == "." for name in os.listdir(current)):
        raise UsageError(f"{current} holds files that Pepe did not put there. Move them out, or add --force.")


def _swap(candidate: Path, target: Path, current: str | None) -> None:
    if current is None:
        os.rename(candidate, target)
        return
    retired = target.with_name(".previous") / os.path.basename(current)
    retired.parent.mkdir(exist_ok=True)
    erase(retired)
    os.rename(current, retired)
    try:
        os.rename(candidate, target)
    except OSError:
        os.rename(retired, current)
        raise


def _check_tool_names(name: str, description: Description, owners: dict[str, str]) -> None:
    for tool in description.tools:
        if owner := taken_by(tool, name, owners):
            raise UsageError(
                f"{name} was not installed: the name of its tool {tool.name} belongs to {owner}. Rename it."
            )


def _refusal(name: str, failure: PluginFailure) -> str:
    if failure.reason is Reason.UNCONFINED:
        return f"{name} was not installed: {failure.detail}"
    said = f"{name} was not installed, because it does not load: {failure.detail}\nFix it, or add --force."
    return f"{said}\n{failure.traceback}".rstrip()
