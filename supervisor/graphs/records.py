"""What a run is started with, and what can be known of it."""

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.supervisor.permissions.person import Person
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.store.graph_runs import RunRow


class Status(StrEnum):
    RUNNING = "running"
    WAITING_HUMAN = "waiting_human"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Wait(StrEnum):
    """A human node waits for an answer, a node that was cut off for a decision, and a stopped run for a resume."""

    ANSWER = "answer"
    DECISION = "decision"
    RESUME = "resume"


class Delivery(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Conflict(PepeError):
    """The run is not in the state that was asked of it, most often since someone else came first."""


@dataclass(frozen=True)
class Terms:
    """All but `person` are stored with the run, and a resume adds its own to them.

    `deliver` is a checked target, which is told each time that the run waits, is done or fails. A scheduled run has
    none, since its schedule does the telling. It is the one term that a resume cannot change.
    `answered_in` is a chat that has answered a question, and is told from then on as well.
    """

    person: Person | None = None
    allow: Collection[str] = ()
    outside: Collection[Outside] = ()
    relay: Relay = field(default_factory=Relay)
    source: str = "graph"
    deliver: str | None = None
    answered_in: str | None = None

    @property
    def reports(self) -> bool:
        return bool(self.deliver or self.answered_in)

    def stored(self) -> str:
        relay = {
            "senders": self.relay.senders,
            "withheld": sorted(self.relay.withheld),
            "schedule": self.relay.schedule,
        }
        kept = {"allow": sorted(self.allow), "outside": listed_outside(self.outside), **relay}
        return json.dumps({**kept, "source": self.source, "deliver": self.deliver, "answered_in": self.answered_in})

    def added_to(self, stored: str) -> "Terms":
        kept = json.loads(stored)
        senders = tuple(dict.fromkeys([*kept["senders"], *self.relay.senders]))
        withheld = self.relay.withheld | set(kept["withheld"])
        return Terms(
            self.person,
            {*kept["allow"], *self.allow},
            outside_of(kept["outside"]) | set(self.outside),
            replace(self.relay, senders=senders, withheld=withheld, schedule=kept["schedule"]),
            kept["source"],
            kept["deliver"],
            self.answered_in or kept.get("answered_in"),
        )


@dataclass(frozen=True)
class Run:
    """`node` is the one that runs, waits or failed. `outside` is all that has tainted any node so far.

    One that is `abandoned` is running, but in no process. Secrets are masked in its texts.
    """

    id: str
    graph: str
    graph_id: str
    project_id: str
    agent_id: str
    status: Status
    node: str | None
    steps: int
    question: str | None
    waits_for: Wait | None
    output: str | None
    error: str | None
    outside: frozenset[Outside]
    source: str
    allow: tuple[str, ...]
    deliver: str | None
    delivery: Delivery | None
    delivery_error: str | None
    started_at: float
    updated_at: float
    abandoned: bool = False
    stopped_at: float | None = None
    answered_in: str | None = None

    @classmethod
    def of(cls, row: RunRow, *, abandoned: bool = False) -> "Run":
        status, terms = Status(row.status), json.loads(row.terms)
        return cls(
            id=row.id,
            graph=row.graph,
            graph_id=row.graph_id,
            project_id=row.project_id,
            agent_id=row.agent_id,
            status=status,
            node=row.node,
            steps=row.steps,
            question=row.text if status is Status.WAITING_HUMAN else None,
            waits_for=Wait(row.waits_for) if row.waits_for else None,
            output=row.text if status is Status.DONE else None,
            error=row.text if status is Status.FAILED else None,
            outside=outside_of(json.loads(row.outside)),
            source=terms["source"],
            allow=tuple(terms["allow"]),
            deliver=terms["deliver"] or terms.get("answered_in"),
            delivery=Delivery(row.delivery) if row.delivery else None,
            delivery_error=row.delivery_error,
            started_at=row.started_at,
            updated_at=row.updated_at,
            abandoned=abandoned,
            stopped_at=row.stopped_at,
            answered_in=terms.get("answered_in"),
        )


@dataclass(frozen=True)
class Step:
    """One visit to a node. `asked` and `reply` are clipped and masked, and `traces` are the ids of its turns.

    `on_step` is given it twice: as it begins, and once it is `finished` and stored. One with an `error` ended the run.
    """

    run_id: str
    number: int
    node: str
    type: str
    visit: int
    started_at: float
    finished: bool = False
    ms: float = 0.0
    asked: str = ""
    reply: str = ""
    verdict: str | None = None
    next: str | None = None
    skipped: bool = False
    error: str | None = None
    outside: frozenset[Outside] = frozenset()
    traces: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "outside": sorted({outside.source for outside in self.outside})}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Step":
        return cls(**{**stored, "outside": outside_of(stored["outside"]), "traces": tuple(stored["traces"])})


OnStep = Callable[[Step], None]


def listed_outside(outside: Iterable[Outside]) -> list[tuple[str, str | None]]:
    return sorted(((item.source, item.spares) for item in outside), key=str)


def outside_of(listed: Iterable[Any]) -> frozenset[Outside]:
    return frozenset(Outside(*item) for item in listed)
