"""Trying one connection by hand: no retries and no fallbacks, so that its own fault shows."""

import asyncio
import time
from dataclasses import dataclass

from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.client import Models
from pepe.supervisor.models.listing import Offered
from pepe.supervisor.models.recovery import Patience

_PROMPT = "Reply with the one word: ready"


@dataclass(frozen=True)
class Trial:
    text: str
    ms: int


def try_out(connection: Connection, secrets: Secrets) -> Trial:
    async def ask() -> Trial:
        models, started = Models(secrets, Patience(retries=0)), time.monotonic()
        try:
            reply = await models.complete([connection], [{"role": "user", "content": _PROMPT}])
            return Trial(secrets.mask(reply.text), round((time.monotonic() - started) * 1000))
        finally:
            await models.close()

    return asyncio.run(ask())


def list_offered(connection: Connection, secrets: Secrets) -> list[Offered]:
    async def ask() -> list[Offered]:
        models = Models(secrets)
        try:
            return await models.offered(connection)
        finally:
            await models.close()

    return asyncio.run(ask())
