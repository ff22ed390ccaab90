"""A result too long for the conversation: the model gets its head and tail, and the whole is saved to a file."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from pepe.protocol.text import clip
from pepe.sandbox.folder import Folder, FolderError

FOLDER = "results"
PREFIX = "result-"
_KEPT_FILES = 50


def spill(workspace: Path, text: str, limit: int, mask: Callable[[str], str]) -> tuple[str, str]:
    """The preview, and a line that says where the rest is. This blocks."""
    # Masked before the cut, after which a secret that lay across it could no longer be recognised.
    preview, folder = clip(mask(text), limit), Folder(workspace)
    name = f"{FOLDER}/{PREFIX}{time.time_ns():x}{os.urandom(2).hex()}.txt"
    try:
        folder.write(name, text.encode())
        earlier = sorted(entry.name for entry in folder.entries(FOLDER) if entry.name.startswith(PREFIX))
        for old in earlier[:-_KEPT_FILES]:
            folder.remove(f"{FOLDER}/{old}")
    except FolderError:
        return preview, f"[The whole result has {len(text)} characters. Ask for a smaller part.]"
    return preview, f"[The whole result, {len(text)} characters, is in workspace/{name}. Page it with read_file.]"
