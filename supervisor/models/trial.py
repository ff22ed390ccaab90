"""Asking a provider what it offers, outside any supervisor."""

import asyncio

from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.client import Models
from pepe.supervisor.models.listing import Offered


def list_offered(connection: Connection, secrets: Secrets) -> list[Offered]:
    async def ask() -> list[Offered]:
        models = Models(secrets)
        try:
            return await models.offered(connection)
        finally:
            await models.close()

    return asyncio.run(ask())
