"""The person whom a surface can ask, if it has one."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol

from pepe.protocol.errors import PepeError


class Unanswered(PepeError):
    """A question got no yes and no no, which counts as a no. The message is a clause."""


class Answer(StrEnum):
    ONCE = "once"
    RUN = "run"
    SESSION = "session"
    ALWAYS = "always"
    DENY = "deny"


@dataclass(frozen=True)
class Caution:
    """Why one call needs a person's explicit yes, whatever is pre-approved.

    `reason` is a clause, and `remedy` a sentence for where nobody can be asked. `subject` identifies what the yes is
    for, so that a change meanwhile is noticed. `preview` is the agent's text, and `notes` are lines of ours about it.
    """

    reason: str
    remedy: str
    subject: str = ""
    preview: str = ""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Question:
    """`tainted_by` names the outside content that suspended pre-approval, if any did."""

    agent: str
    tool: str
    arguments: dict[str, Any]
    answers: tuple[Answer, ...]
    tainted_by: tuple[str, ...]
    caution: Caution | None = None


class Person(Protocol):
    async def approve(self, question: Question) -> Answer:
        """Raises Unanswered."""

    async def choose(self, question: str, choices: Sequence[str]) -> str | None:
        """One of the choices, or None if the person gives no answer."""
