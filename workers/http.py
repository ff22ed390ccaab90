"""Inside a worker: httpx clients whose requests the supervisor makes."""

from collections.abc import Callable
from typing import Any

import httpx

Ask = Callable[[dict[str, Any]], Any]


def client(ask: Ask) -> httpx.Client:
    raise NotImplementedError


def async_client(ask: Ask) -> httpx.AsyncClient:
    raise NotImplementedError
