"""Making a plugin's HTTP requests, within its grants."""

from typing import TYPE_CHECKING, Any

from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.plugins.terms import Terms

if TYPE_CHECKING:
    import httpx


class Http:
    """With `stand_in` set, requests that pass every check go to it, and not to the network."""

    def __init__(self, secrets: Secrets) -> None:
        self.stand_in: httpx.AsyncBaseTransport | None = None

    async def perform(self, terms: Terms, request: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    async def close(self) -> None:
        pass
