"""Saving code that exists nowhere else before an install or a removal takes it away."""

import os
import shutil
import tempfile
from pathlib import Path

from pepe.protocol.failures import PluginFailure
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.plugin_schema import InstallRecord
from pepe.supervisor.plugins import source


def keep_handwritten(home: Home, name: str, record: InstallRecord | None) -> Path | None:
    """Copy the plugin aside unless it is as an install fetched it, and return where. This blocks."""
    found = source.path_of(home, name)
    if found is None or os.path.islink(found) or _is_as_fetched(Path(found), record):
        return None
    return copy_aside(home, Path(found), name)


def copy_aside(home: Home, path: Path, label: str) -> Path:
    copy = Path(tempfile.mkdtemp(prefix=f"{label}-", dir=home.make(home.kept))) / path.name
    if path.is_dir():
        shutil.copytree(path, copy, symlinks=True)
    else:
        shutil.copy2(path, copy)
    return copy


def _is_as_fetched(path: Path, record: InstallRecord | None) -> bool:
    if record is None or record.source == str(path) or (path.is_dir() and any(path.glob(".*"))):
        return False
    try:
        return source.digest(str(path)) == record.sha256
    except PluginFailure:
        return False
