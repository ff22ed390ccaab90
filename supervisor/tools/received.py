"""Files that senders have attached, as they are kept in a workspace. Everything here blocks."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from pepe.protocol.limits import MIB
from pepe.sandbox.folder import Folder, FolderError

FOLDER = "attachments"
KEPT_FILES = 200
KEPT_BYTES = 500 * MIB
_OURS = re.compile(r"received-[0-9a-f]{20}-")


def save(workspace: Path, name: str, data: bytes) -> str:
    """Returns its path in the workspace. The oldest make way. Raises FolderError."""
    stem, suffix = os.path.splitext(re.sub(r"[^\w.-]+", "_", name[-200:]).strip("._") or "file")
    path = f"{FOLDER}/received-{time.time_ns():016x}{os.urandom(2).hex()}-{stem[:40]}{suffix[:12]}"
    folder, total = Folder(workspace), 0
    folder.write(path, data)
    ours = (entry for entry in folder.entries(FOLDER) if _OURS.match(entry.name))
    for count, entry in enumerate(sorted(ours, key=lambda entry: entry.name, reverse=True), 1):
        if count > KEPT_FILES or (total := total + entry.size) > KEPT_BYTES:
            with suppress(FolderError):
                folder.remove(f"{FOLDER}/{entry.name}")
    return path


def is_one(path: Path) -> bool:
    return bool(_OURS.match(os.path.basename(os.path.realpath(path))))
