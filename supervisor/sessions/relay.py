"""The way that a message has come from agent to agent."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Relay:
    """`senders` are agent ids, first to last. `numbers` counts the messages of all chains that began in one turn.

    `withheld` are tools that no agent along the way has, such as the one that schedules, in a scheduled run.
    """

    senders: tuple[str, ...] = ()
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    withheld: frozenset[str] = frozenset()
