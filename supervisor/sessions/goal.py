"""The goal that a conversation keeps."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

DEFAULT_ATTEMPTS = 3
MOST_ATTEMPTS = 10


class GoalStatus(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    BLOCKED = "blocked"
    COMPLETE = "complete"


@dataclass(frozen=True)
class Goal:
    """`attempts` counts the verdicts so far, and `note` is the judge's latest feedback or the agent's own remark.

    `judge` is a connection, in place of the turn's own. `outside` names what the runs that wrote its texts had read.
    """

    objective: str
    criteria: str = ""
    max_attempts: int = DEFAULT_ATTEMPTS
    judge: str | None = None
    budget_tokens: int | None = None
    status: GoalStatus = GoalStatus.ACTIVE
    attempts: int = 0
    note: str = ""
    outside: tuple[str, ...] = ()

    @property
    def active(self) -> bool:
        return self.status is GoalStatus.ACTIVE

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Goal":
        return cls(**{**stored, "status": GoalStatus(stored["status"]), "outside": tuple(stored["outside"])})
