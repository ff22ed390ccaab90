"""What was entered before, in a file that only its owner reads: a JSON string a line, the oldest first."""

import asyncio
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from prompt_toolkit.history import History

from pepe.protocol.errors import PepeError
from pepe.protocol.limits import MIB
from pepe.protocol.text import printable
from pepe.supervisor.config.home import Home

ENTRIES = 1000
ENTRY_CHARACTERS = 10_000
FILE_BYTES = MIB


class KeptHistory(History):
    """Several consoles may share the file. One that cannot be written costs a warning, and no message."""

    def __init__(self, home: Home, warn: Callable[[str], None]) -> None:
        super().__init__()
        self._home, self._warn = home, warn
        self._earlier: list[str] = []
        self._writer = ThreadPoolExecutor(1)
        self._failed = False

    async def open(self) -> None:
        self._earlier = await asyncio.to_thread(self._read, FILE_BYTES)

    async def close(self) -> None:
        await asyncio.to_thread(self._writer.shutdown)

    def remember(self, text: str) -> None:
        if len(text) <= ENTRY_CHARACTERS and self.get_strings()[-1:] != [text]:
            self.append_string(text)

    def load_history_strings(self) -> Iterable[str]:
        return reversed(self._earlier)

    def store_string(self, string: str) -> None:
        self._earlier.append(string)
        self._writer.submit(self._append, string)

    def _read(self, last_bytes: int) -> list[str]:
        try:
            with self._home.history.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - last_bytes))
                lines = file.read().splitlines()
        except OSError:
            return []
        entries = []
        for line in lines[-ENTRIES:]:
            if line.startswith(b'"'):
                with suppress(ValueError):  # cut by a crash, or by the seek
                    entries.append(printable(json.loads(line)))
        return entries

    def _append(self, text: str) -> None:
        path = self._home.history
        try:
            self._home.make(path.parent)
            with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                file.write(_line(text))
                full = file.tell() > FILE_BYTES
            if full:
                descriptor, shorter = tempfile.mkstemp(dir=path.parent, prefix=".history-")
                with open(descriptor, "wb") as file:
                    file.writelines(map(_line, self._read(FILE_BYTES // 2)))
                os.replace(shorter, path)
        except (OSError, PepeError) as error:
            if not self._failed:
                self._warn(f"What you enter is not kept in the history: {error}")
            self._failed = True


def _line(text: str) -> bytes:
    return json.dumps(text).encode() + b"\n"
