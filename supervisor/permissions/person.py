"""The person whom a surface can ask, if it has one."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol


class Answer(StrEnum):
    ONCE = "once"
    RUN = "run"
    SESSION = "session"
    ALWAYS = "always"
    DENY = "deny"


@dataclass(frozen=True)
class Question:
    """`tainted_by` names the outside content that suspended pre-approval, if any did."""

    agent: str
    tool: str
    arguments: dict[str, Any]
    answers: tuple[Answer, ...]
    tainted_by: tuple[str, ...]


class Person(Protocol):
    async def approve(self, question: Question) -> Answer: ...

    async def choose(self, question: str, choices: Sequence[str]) -> str | None:
        """One of the choices, or None if the person gives no answer."""
