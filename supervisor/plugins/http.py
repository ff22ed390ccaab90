"""Making a plugin's HTTP requests, within its grants. Every run imports this, so httpx waits for the first request."""

from typing import TYPE_CHECKING, Any

from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.plugins.terms import Terms

if TYPE_CHECKING:
    import httpx

    from pepe.supervisor.web.connections import Connections


class Http:
    """With `stand_in` set, requests to granted hosts go to it, and not to the network."""

    def __init__(self, secrets: Secrets) -> None:
        self.stand_in: httpx.AsyncBaseTransport | None = None
        self._secrets = secrets
        self._connections: Connections | None = None

    async def perform(self, terms: Terms, request: dict[str, Any]) -> dict[str, Any]:
        """Returns `{status, headers, body}`, or `{failure, message}` naming an httpx exception. Raises NotGranted."""
        from pepe.supervisor.plugins.http_exchange import exchange
        from pepe.supervisor.web.connections import Connections

        self._connections = self._connections or Connections()
        return await exchange(terms, request, self._secrets, self._connections, self.stand_in)

    async def close(self) -> None:
        if self._connections:
            await self._connections.close()
