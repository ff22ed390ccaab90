"""Putting a backup into a home: check it, unpack it aside, and only then exchange the two."""

import os
import shlex
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from pepe.protocol.errors import ConfigError, PepeError, UsageError
from pepe.sandbox.folder import Folder, FolderError
from pepe.supervisor.backup import lock, swap
from pepe.supervisor.backup.layout import PREVIOUS
from pepe.supervisor.backup.manifest import CONFIG, HOME, Manifest
from pepe.supervisor.backup.reader import Reader
from pepe.supervisor.backup.references import needs_of, relocated
from pepe.supervisor.backup.unpack import unpack
from pepe.supervisor.backup.verify import Verified, check, opened, require_space
from pepe.supervisor.config.file import ConfigFile, replace_file
from pepe.supervisor.config.home import Home
from pepe.supervisor.installing.dependencies import fits_interpreter
from pepe.supervisor.plugins.source import path_of

_BYTES_AN_ENTRY = 4096


@dataclass(frozen=True)
class Restored:
    """`previous` is the folder that now holds what the home held. `warnings` say what is left to do."""

    manifest: Manifest
    previous: Path | None
    warnings: list[str]


def restore(home: Home, archive: Path, *, force: bool = False) -> Restored:
    """This blocks."""
    with opened(archive) as file, ExitStack() as stack:
        reader, existed = Reader(file, archive), home.root.exists()
        if existed:
            _claim(home, archive, stack, force=force)
        needed = reader.manifest.bytes + reader.manifest.entries * _BYTES_AN_ENTRY
        require_space(next(path for path in (home.root, *home.root.parents) if path.exists()), needed, "Make room.")
        verified = check(reader, archive)
        if verified.database_problem and not force:
            raise UsageError(f"{verified.database_problem} Use another backup, or restore this one with --force.")
        if not existed:
            _claim(home, archive, stack, force=force)
        stack.callback(swap.clear, home.root)
        staging = home.root / lock.STAGING
        try:
            staging.mkdir(mode=0o700)
            unpack(Reader(file, archive), staging, home.root)
            config = _stage_config(home, staging, verified)
            with lock.changes_held(home), swap.undisturbed():
                previous = _exchange(home, archive, staging / HOME, config)
        except (OSError, FolderError) as error:
            raise PepeError(f"Cannot restore into {home.root}: {str(error).rstrip('.')}. {_state(home)}") from error
    return Restored(verified.manifest, previous, _warnings(home, verified))


def _claim(home: Home, archive: Path, stack: ExitStack, *, force: bool) -> None:
    outside = _outside_config(home)
    if outside and outside.exists() and not force:
        raise UsageError(f"{outside} exists. Add --force to replace it; a copy is kept.")
    stack.enter_context(lock.exclusive(home))
    swap.undo(home.root)
    swap.clear(home.root)
    if _replaced(home, archive) and not force:
        raise UsageError(f"{home.root} is not empty. Add --force to replace what it holds, which is then kept aside.")


def _replaced(home: Home, archive: Path) -> list[Path]:
    return [path for path in swap.content_of(home.root) if home.root / path != archive.resolve()]


def _config_place(home: Home) -> Path:
    return home.config.parent.resolve() / home.config.name


def _outside_config(home: Home) -> Path | None:
    return None if _config_place(home).is_relative_to(home.root) else home.config.resolve()


def _stage_config(home: Home, staging: Path, verified: Verified) -> bytes | None:
    """Put the config among the rest. Returns it instead if its place is outside the home."""
    (staging / HOME).mkdir(exist_ok=True)
    if verified.config is None:
        return None
    staged = staging.joinpath(*CONFIG)
    if (config := relocated(verified.config, verified.manifest.home, str(home.root))) != verified.config:
        replace_file(staged, config)
    if _outside_config(home):
        return config
    folder, place = Folder(staging), f"{HOME}/{_config_place(home).relative_to(home.root)}"
    if folder.kind(place):  # A file of that name lay unused, because PEPE_CONFIG named another.
        free = next(name for number in count(1) if not folder.kind(name := f"{place}.unused-{number}"))
        folder.move(place, folder, free)
    folder.move(staged.name, folder, place)
    return None


def _exchange(home: Home, archive: Path, new: Path, config: bytes | None) -> Path | None:
    root, outside = home.root, _outside_config(home)
    names = (f"{PREVIOUS}{time.strftime('%Y-%m-%d-%H%M%S')}{f'-{number}' if number else ''}" for number in count())
    name = next(name for name in names if not (os.path.lexists(root / name) or os.path.lexists(f"{root}{name}")))
    previous, incoming = root / name, swap.content_of(new)
    outgoing = {*_replaced(home, archive), *(path for path in swap.content_of(root) if path in incoming)}
    moves = [(root / path, previous / path) for path in sorted(outgoing)]
    moves += [(new / path, root / path) for path in incoming]
    swap.swap(root, moves, lambda: _replace_outside(outside, config, previous))
    with suppress(OSError):
        root.chmod(0o700)
    lock.hand_over(home, root / "data", previous, previous / "data")
    if not previous.exists():
        return None
    with suppress(OSError):  # It stays inside a home that is a mount point, or lies in a folder that is not ours.
        return previous.rename(f"{root}{name}")
    return previous


def _replace_outside(path: Path | None, config: bytes | None, previous: Path) -> None:
    if path is None or config is None:
        return
    kept = previous / f"PEPE_CONFIG-{path.name}"
    try:
        if path.exists():
            previous.mkdir(mode=0o700, exist_ok=True)
            replace_file(kept, path.read_bytes())
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, config)
    except OSError:
        kept.unlink(missing_ok=True)
        raise


def _state(home: Home) -> str:
    if (home.root / lock.JOURNAL).exists():
        return "Run `pepe restore` again, which first puts back what was there."
    return "It is as it was."


def _warnings(home: Home, verified: Verified) -> list[str]:
    needs = needs_of(verified.config, Path(verified.manifest.home))
    found = [problem for problem in (verified.config_problem, verified.database_problem) if problem]
    if skipped := verified.manifest.skipped:
        found.append(f"When this backup was made, {skipped:,} of the home's paths had to be skipped.")
    found += [
        f"The config needs ${{{name}}}, which is not set here." for name in needs.variables if name not in os.environ
    ]
    found += [f"The config needs {path}, which is not here." for path in needs.files if not os.path.exists(path)]
    with suppress(ConfigError):
        for name, entry in ConfigFile(home).current().document.plugins.items():
            environment, path = entry.installed and entry.installed.environment, path_of(home, name)
            if not (environment and path):
                continue
            if not (fits_interpreter(environment) and (home.plugin_environments(name) / environment).is_dir()):
                mend = f"pepe plugin install {shlex.quote(path)}"
                found.append(f"The dependencies of {name} are not installed for this Python and machine. Run: {mend}")
    return found
