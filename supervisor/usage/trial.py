"""Trying one connection by hand: no retries and no fallbacks, so that its own fault shows."""

import asyncio
import os
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Connection, Project, split_handle
from pepe.supervisor.models.client import Models
from pepe.supervisor.models.recovery import Patience
from pepe.supervisor.store.database import Database
from pepe.supervisor.usage.books import Books
from pepe.supervisor.usage.meter import ProjectMeter, Purpose

_PROMPT = "Reply with the one word: ready"


@dataclass(frozen=True)
class Trial:
    text: str
    ms: int


def try_out(
    file: ConfigFile, connection: Connection, secrets: Secrets, project: Project | None = None, source: str = "cli"
) -> Trial:
    """It is charged to the project, or else to the connection's own, like any other call."""

    async def ask() -> Trial:
        file.home.make(file.home.database.parent)
        async with AsyncExitStack() as stack:
            database = Database(file.home.database)
            books, models = Books(database, file), Models(secrets, Patience(retries=0))
            for part in (database, books, models):
                stack.push_async_callback(part.close)
            payer, started = project or file.current().project(split_handle(connection.name)[0]), time.monotonic()
            meter = ProjectMeter(books, payer, None, Purpose.TEST, os.urandom(6).hex(), source)
            reply = await models.complete([connection], [{"role": "user", "content": _PROMPT}], meter=meter)
            return Trial(secrets.mask(reply.text), round((time.monotonic() - started) * 1000))

    return asyncio.run(ask())
