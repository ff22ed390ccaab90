"""What a person is asked when a run cannot go on by itself, and how the answer is read."""

import re
from collections.abc import Sequence
from enum import StrEnum

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line

SKIPPED = "(skipped)"
_DECISION = re.compile(r"\s*(\w+)(?:[.!]?\s*|(?:\s*:\s*|\s+)(.+))", re.DOTALL)
_CHOICES = "`retry` to run the node again, `skip` or `skip VALUE` to go on without it, or `cancel`"


class Decision(StrEnum):
    RETRY = "retry"
    SKIP = "skip"
    CANCEL = "cancel"


def cut_off(node: str | None, started: Sequence[str]) -> str:
    listed = "".join(f"  {call}\n" for call in started)
    return (
        f"Node {node} was cut off after it had started:\n{listed}"
        f"That may or may not have taken effect. Check, then answer {_CHOICES}."
    )


def stopped(node: str | None) -> str:
    return f"The run was stopped at node {node}, which had changed nothing. Resume it with no answer, or cancel it."


def keeps_dying(node: str | None, times: int) -> str:
    return (
        f"The run's process has died {times} times at node {node}, so it is no longer continued by itself. "
        "The node had changed nothing. Resume it with no answer, or cancel it."
    )


def decision(answer: str) -> tuple[Decision, str | None]:
    """With the value, if one is given to `skip`."""
    found, words = _DECISION.fullmatch(answer), [choice.value for choice in Decision]
    word = found[1].lower() if found else ""
    if not found or word not in words or (found[2] and word != Decision.SKIP):
        near = "" if word in words else suggest(word, words)
        raise UsageError(f"{one_line(answer, 80)!r} does not say what to do with the node.{near} Answer {_CHOICES}.")
    return Decision(word), found[2]
