"""Making a backup. Changes are held for a moment at its start and its end, and if folders moved it starts again."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import BinaryIO

from pepe.protocol.errors import PepeError, UsageError
from pepe.sandbox.spot import DIRECTORY, Kind, Spot
from pepe.supervisor.backup import files, lock
from pepe.supervisor.backup.layout import Layout, Moved
from pepe.supervisor.backup.manifest import CONFIG, DATABASE, HOME, Manifest, Member, platform
from pepe.supervisor.backup.references import Needs, needs_of
from pepe.supervisor.backup.verify import config_problem
from pepe.supervisor.backup.walk import Remarks, Walk
from pepe.supervisor.backup.writer import Writer
from pepe.supervisor.config.home import Home
from pepe.supervisor.store import snapshot

_TRIES = 3


@dataclass(frozen=True)
class Backup:
    """`unsteady` files are in it, but perhaps not as they ever were. `problems` are faults of the home itself."""

    path: Path
    manifest: Manifest
    needs: Needs
    skipped: Remarks
    unsteady: Remarks
    problems: list[str]


def create(home: Home, output: Path | None = None) -> Backup:
    """`output` is a new file, or a folder for one with the usual name. This blocks."""
    if not home.root.is_dir() and not home.config.exists():
        raise UsageError(f"There is nothing to back up: {home.root} does not exist. Is PEPE_HOME right?")
    output = (output or Path()).absolute()
    folder, names = (output, _usual_names()) if output.is_dir() else (output.parent, iter([output.name]))
    if folder != output and os.path.lexists(output):
        raise _exists(output)
    with lock.shared(home), _scratch_in(folder) as scratch:
        try:
            backup = _consistent(home, Path(scratch))
            return replace(backup, path=_publish(backup.path, folder, names))
        except OSError as error:
            remedy = f"Check that {home.root} can be read, and that {folder} has room."
            raise PepeError(f"No backup was made: {error}. {remedy}") from error


def _scratch_in(folder: Path) -> "tempfile.TemporaryDirectory[str]":
    try:
        return tempfile.TemporaryDirectory(prefix=".pepe-backup-", dir=folder)
    except OSError as error:
        raise UsageError(f"Cannot write in {folder}: {error.strerror}. Name another place with --output.") from error


def _consistent(home: Home, scratch: Path) -> Backup:
    for _ in range(_TRIES):
        with suppress(Moved):
            return _attempt(home, scratch, hold=False)
    return _attempt(home, scratch, hold=True)


def _attempt(home: Home, scratch: Path, *, hold: bool) -> Backup:
    """With `hold`, changes wait until all is read."""
    draft, problems = scratch / "archive", []
    with ExitStack() as stack:
        output, checksums = (stack.enter_context(_private(path)) for path in (draft, scratch / "checksums"))
        held, reading = stack.enter_context(ExitStack()), stack.enter_context(ExitStack())
        held.enter_context(lock.changes_held(home))
        writer = Writer(output, checksums, Manifest(created_at=time.time(), home=str(home.root), platform=platform()))
        config = _read_config(home)
        layout = None if hold else Layout(home, config)
        walk = Walk(home.root, writer, scratch, layout)
        _add_config_and_keys(home, config, writer, walk)
        database = DATABASE[1:]
        side_files = {(*database[:-1], database[-1] + suffix) for suffix in files.SQLITE_SIDE_FILES}
        try:
            copy = reading.enter_context(snapshot.frozen(home.database)) if home.database.exists() else None
            if not hold:
                held.close()
            if copy:
                _private(scratch / "database").close()
                copy(scratch / "database")
                stack.callback(os.close, folder := os.open(scratch, DIRECTORY))
                walk.stand_ins[database] = Spot(folder, "database")
            walk.omitted |= side_files if copy else {database, *side_files}
        except snapshot.Damaged as damage:
            problems.append(f"{home.database} is damaged ({damage}). It was stored as it is.")
        reading.close()
        if not hold:
            held.close()
        for name in sorted(set(os.listdir(home.root)) - {home.secrets.name}):
            walk.add_top(name)
        if layout:
            with lock.changes_held(home):
                layout.confirm(_read_config(home))
        held.close()
        manifest = writer.finish(walk.skipped.count)
        os.fsync(output.fileno())
    if problem := config_problem(config, home.config):
        problems.append(f"The config was stored as it is, but is not valid: {problem}")
    needs = needs_of(config, home.root)
    needs = replace(needs, files=sorted({*needs.files, *walk.links_out}))
    return Backup(draft, manifest, needs, walk.skipped, walk.unsteady, problems)


def _add_config_and_keys(home: Home, config: bytes | None, writer: Writer, walk: Walk) -> None:
    if config is not None:
        writer.add(Member(CONFIG, Kind.FILE, mtime_ns=home.config.stat().st_mtime_ns, size=len(config)), [config])
        if (place := home.config.parent.resolve() / home.config.name).is_relative_to(home.root):
            walk.omitted.add(place.relative_to(home.root).parts)
    writer.add(Member((HOME,), Kind.FOLDER, 0o700, home.root.stat().st_mtime_ns))
    if os.path.lexists(home.secrets):
        walk.add_top(home.secrets.name)


def _read_config(home: Home) -> bytes | None:
    try:
        return home.config.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise PepeError(f"Cannot read {home.config}: {error.strerror}. No backup was made.") from error


def _private(path: Path) -> BinaryIO:
    return open(path, "w+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def _usual_names() -> Iterator[str]:
    day = time.strftime("%Y-%m-%d")
    return (f"pepe-backup-{day}{f'-{number}' if number > 1 else ''}.tgz" for number in count(1))


def _publish(draft: Path, folder: Path, names: Iterator[str]) -> Path:
    for name in names:
        try:
            os.link(draft, folder / name)  # Unlike a rename, this never replaces a file.
        except OSError:
            if os.path.lexists(folder / name):
                continue
            os.rename(draft, folder / name)  # Some file systems have no links.
        sync_folder(folder)
        return folder / name
    raise _exists(folder / name)


def sync_folder(folder: Path) -> None:
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        os.fsync(descriptor)


def _exists(path: Path) -> UsageError:
    return UsageError(f"{path} already exists. Remove it, or name another file with --output.")
