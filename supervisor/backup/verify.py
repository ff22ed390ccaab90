"""Checking a whole archive, and the config and database in it."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pepe.protocol import limits
from pepe.protocol.errors import ConfigError, PepeError, UsageError, suggest
from pepe.protocol.wording import size_text
from pepe.supervisor.backup.manifest import CONFIG, DATABASE, Manifest
from pepe.supervisor.backup.reader import Content, Reader
from pepe.supervisor.config import schema
from pepe.supervisor.config.parse import read_json, validate
from pepe.supervisor.config.view import Config
from pepe.supervisor.store import snapshot


@dataclass(frozen=True)
class Verified:
    """An archive that is whole. A problem is one that the home already had. `config` is cut off past its limit."""

    manifest: Manifest
    config: bytes | None
    has_database: bool
    config_problem: str | None
    database_problem: str | None


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise UsageError(f"{path} is not a regular file. Give a file that `pepe backup` wrote.")
        file = path.open("rb")
    except OSError as error:
        near = suggest(path.name, (other.name for other in path.parent.glob("*.tgz") if other != path))
        raise UsageError(f"Cannot read {path}: {error.strerror}.{near}") from error
    with file:
        yield file


def verify(path: Path) -> Verified:
    """Raises UsageError for an archive that is not whole, or is too new. This blocks."""
    with opened(path) as file:
        return check(Reader(file, path), path)


def check(reader: Reader, path: Path) -> Verified:
    config, database_problem = None, None
    with tempfile.TemporaryDirectory(prefix="pepe-verify-") as scratch:
        database = Path(scratch) / "pepe.db"
        for member, content in reader.members():
            if member.path == CONFIG:
                config = b"".join(chunk for offset, chunk in content if offset <= limits.CONFIG_BYTES)
            elif member.path == DATABASE:
                require_space(database.parent, member.stored, "Set TMPDIR to a folder with more room.")
                _save(content, member.size, database)
        if has_database := database.exists():
            try:
                _refuse_newer(path, "database", snapshot.check(database), snapshot.VERSION)
            except snapshot.Damaged as damage:
                database_problem = f"The database in {path} is damaged: {damage}."
    with suppress(ConfigError):
        _refuse_newer(path, "config", read_json(config or b"{}", path).get("version"), schema.VERSION)
    problem = config_problem(config, Path(*CONFIG))
    problem = problem and f"The config in {path} is not valid: {problem}"
    return Verified(reader.manifest, config, has_database, problem, database_problem)


def config_problem(config: bytes | None, path: Path) -> str | None:
    try:
        if config is not None:
            Config(validate(read_json(config, path), path), path, os.environ)
    except ConfigError as error:
        return str(error)
    return None


def require_space(folder: Path, needed: int, remedy: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise PepeError(f"The backup needs {size_text(needed)} in {folder}, which has {size_text(free)} free. {remedy}")


def _save(content: Content, size: int, path: Path) -> None:
    with path.open("wb") as file:
        for offset, chunk in content:
            file.seek(offset)
            file.write(chunk)
        file.truncate(size)


def _refuse_newer(path: Path, what: str, version: object, ours: int) -> None:
    if isinstance(version, int) and version > ours:
        raise UsageError(
            f"The {what} in {path} has format version {version}, and this Pepe reads {ours}. Upgrade Pepe."
        )
