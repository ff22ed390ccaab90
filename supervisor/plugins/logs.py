"""Each plugin's log file, with one older file kept."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pepe.protocol import limits
from pepe.protocol.text import printable
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.secrets import Secrets

_FILE_BYTES = 1 * limits.MIB


class Logs:
    def __init__(self, home: Home, secrets: Secrets) -> None:
        self._home = home
        self._secrets = secrets
        self._writer = ThreadPoolExecutor(1, "pepe-logs")

    def add(self, plugin: str, data: bytes) -> None:
        self._writer.submit(self._append, plugin, data)

    async def close(self) -> None:
        await asyncio.to_thread(self._writer.shutdown)

    def _append(self, plugin: str, data: bytes) -> None:
        path = self._home.plugin_log(plugin)
        self._home.make(path.parent)
        with suppress(FileNotFoundError):
            if path.stat().st_size >= _FILE_BYTES:
                os.replace(path, path.with_suffix(".log.1"))
        with open(path, "a", encoding="utf-8") as file:
            file.write(printable(self._secrets.mask(data.decode(errors="replace"))))
