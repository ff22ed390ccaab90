"""Warnings that every call would repeat. A command gives each once, and a server once a day."""

import time

EVERY_SECONDS = 86_400


class Reminders:
    def __init__(self) -> None:
        self._given: dict[str, float] = {}

    def take(self, warning: str) -> bool:
        """Whether it is due. It then counts as given."""
        now = time.monotonic()
        if due := warning not in self._given or now - self._given[warning] >= EVERY_SECONDS:
            self._given[warning] = now
        return due
