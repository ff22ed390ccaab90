"""What every kind of work is given for one run, and what it gives back."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from pepe.protocol.events import Emit
from pepe.supervisor.config.view import Agent
from pepe.supervisor.graphs.definition import Graph
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Firing, Job, Status, Work
from pepe.supervisor.turn.request import Stop

SOURCE = "cron"
WITHHELD = frozenset({"schedule_task", "watch"})
"""With these a run could schedule copies of itself."""
CUT_SHORT = {
    Stop.MAX_ITERATIONS: "It ended at the agent's limit of steps, max_iterations.",
    Stop.REPEATING: "It was stopped for repeating the same tool call.",
    Stop.GOAL_BLOCKED: "Its goal was not met in the attempts that it had.",
}


@dataclass(frozen=True)
class Attempt:
    """`link` stores the id under which the work can be found again after a crash."""

    services: Services
    agent: Agent
    job: Job
    allow: Collection[str]
    outside: Collection[Outside]
    relay: Relay
    emit: Emit
    link: Callable[[str], None]


@dataclass(frozen=True)
class Outcome:
    """`notes` say what fell short. The last three are for work that keeps its own records; `at` is when it stopped."""

    status: Status
    text: str = ""
    notes: Sequence[str] = ()
    outside: Collection[Outside] = ()
    denied: int = 0
    at: float | None = None
    run_id: str | None = None


@dataclass(frozen=True)
class Described:
    """`tools` are those that the work may call. `digest` changes with whatever an agent can rewrite of it."""

    title: str
    tools: Sequence[str]
    digest: str = ""
    graph: Graph | None = None


class Kind(Protocol):
    """All but `run` and `abandon` may block."""

    def find(self, services: Services, agent: Agent, name: str) -> str | None:
        """The id of the stored work so named."""

    def describe(self, services: Services, agent: Agent, work: Work) -> Described:
        """Raises UsageError if the work is gone."""

    async def run(self, attempt: Attempt) -> Outcome:
        """Raises PepeError."""

    async def abandon(self, services: Services, row: Firing) -> None:
        """See that a run whose task was cancelled does not go on elsewhere."""

    def follow(self, services: Services, work: Work, row: Firing) -> Outcome | None:
        """How a run stands that its process has left. None if it ended with that process."""
