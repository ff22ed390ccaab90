"""Making a goal, and keeping the taint of whatever is written into one."""

from dataclasses import replace

from pepe.protocol.errors import UsageError
from pepe.protocol.text import well_formed
from pepe.supervisor.permissions.taint import Outside, Taint
from pepe.supervisor.sessions.goal import MOST_ATTEMPTS, Goal

LONGEST_TEXT = 20_000


def new_goal(
    objective: str, criteria: str, max_attempts: int, *, judge: str | None = None, budget_tokens: int | None = None
) -> Goal:
    if not objective.strip():
        raise UsageError("The objective is empty. Say what is to be reached.")
    for name, text in (("objective", objective), ("criteria", criteria)):
        if len(text) > LONGEST_TEXT:
            raise UsageError(f"The {name} can have {LONGEST_TEXT:,} characters at most, not {len(text):,}.")
    if not 1 <= max_attempts <= MOST_ATTEMPTS:
        raise UsageError(f"A goal has 1 to {MOST_ATTEMPTS} attempts, not {max_attempts}.")
    if budget_tokens is not None and budget_tokens < 1:
        raise UsageError(f"budget_tokens must be above 0, not {budget_tokens}.")
    return Goal(well_formed(objective).strip(), well_formed(criteria).strip(), max_attempts, judge, budget_tokens)


def written_under(goal: Goal, taint: Taint) -> Goal:
    return replace(goal, outside=tuple(sorted({*goal.outside, *(outside.source for outside in taint.sources)})))


def read_under(goal: Goal, taint: Taint) -> None:
    """For a run into which the goal's texts are about to come."""
    for source in sorted(set(goal.outside) - {outside.source for outside in taint.sources}):
        taint.add(Outside(source))
