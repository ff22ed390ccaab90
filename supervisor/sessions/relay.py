"""The way that a message has come from agent to agent."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from pepe.protocol.events import Emit, ignore


@dataclass(frozen=True)
class Relay:
    """`senders` are agent ids, first to last. `numbers` counts the messages of all chains that began in one turn.

    `withheld` are tools that no agent along the way has, such as the one that schedules, in a scheduled run.
    `schedule` is the id of the schedule that began it, and `denied` is given every `tool_denied` along the way.
    """

    senders: tuple[str, ...] = ()
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    withheld: frozenset[str] = frozenset()
    schedule: str | None = None
    denied: Emit = ignore
    allow_with: str | None = "pepe run --allow"

    @property
    def allow_command(self) -> str | None:
        """What approves a tool for such a run. A schedule's approvals do not reach the agents that it messages."""
        if self.schedule is None:
            return self.allow_with
        return None if self.senders else f"pepe cron allow {self.schedule}"
