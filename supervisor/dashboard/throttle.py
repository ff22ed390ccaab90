"""Slowing down guesses at the password. One-time links are not held up, so nobody can lock the operator out."""

import ipaddress
import math
import time
from collections import deque

FREE_ATTEMPTS = 5
LONGEST_WAIT_SECONDS = 900
MOST_A_MINUTE = 20
_REMEMBERED = 10_000


class Throttle:
    def __init__(self) -> None:
        self._by_client: dict[str, tuple[int, float]] = {}
        self._latest: deque[float] = deque(maxlen=MOST_A_MINUTE)

    def attempt(self, address: str) -> int:
        """0 if it may go ahead, and it then counts as wrong until `succeeded`. Otherwise the seconds to wait."""
        client, now = _client(address), time.monotonic()
        count, not_before = self._by_client.get(client, (0, 0.0))
        if len(self._latest) == MOST_A_MINUTE:
            not_before = max(not_before, self._latest[0] + 60)
        if not_before > now:
            return math.ceil(not_before - now)
        self._latest.append(now)
        past = count + 1 - FREE_ATTEMPTS
        self._by_client.pop(client, None)
        self._by_client[client] = (
            count + 1,
            now + min(15 * 2 ** min(past, 10), LONGEST_WAIT_SECONDS) if past >= 0 else 0,
        )
        if len(self._by_client) > _REMEMBERED:
            del self._by_client[next(iter(self._by_client))]
        return 0

    def succeeded(self, address: str) -> None:
        self._by_client.pop(_client(address), None)


def _client(address: str) -> str:
    """One IPv6 client has a whole /64."""
    return str(ipaddress.ip_network((address.partition("%")[0], 64), strict=False)) if ":" in address else address
