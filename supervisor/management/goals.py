"""The tool with which an agent keeps a goal in its conversation."""

from dataclasses import replace

from pepe.protocol.errors import ToolError
from pepe.supervisor.management.authority import needed, one_of, within
from pepe.supervisor.sessions.goal import DEFAULT_ATTEMPTS, Goal, GoalStatus
from pepe.supervisor.tools.tool import ToolContext

_LONGEST_NOTE = 4000


async def goal(
    ctx: ToolContext,
    action: str,
    objective: str | None = None,
    criteria: str = "",
    max_attempts: int = DEFAULT_ATTEMPTS,
    budget_tokens: int | None = None,
    status: str | None = None,
    note: str = "",
) -> str:
    """Keep a goal. While it is active, a separate judge checks your final answer and sends you on until it is met.

    Args:
        action: set, status, show or clear
        status: active, paused or blocked
    """
    from pepe.supervisor.goals.record import new_goal, read_under, written_under

    session = ctx.session
    if one_of(action, "action", ("set", "status", "show", "clear")) == "set":
        made = new_goal(needed(objective, "objective", action), criteria, max_attempts, budget_tokens=budget_tokens)
        session.goal = written_under(made, ctx.taint)
        return "The goal is set. Work on it now: the judge will see your final answer, and nothing else."
    if session.goal is None:
        if action == "status":
            raise ToolError("There is no goal. Set one first.")
        return "There is no goal."
    if action == "clear":
        session.goal = None
        return "The goal is cleared."
    if action == "status" and status is not None:
        session.goal = written_under(_with_status(session.goal, status, note), ctx.taint)
        return f"The goal is {session.goal.status}."
    read_under(session.goal, ctx.taint)
    return _described(session.goal)


def _with_status(kept: Goal, status: str, note: str) -> Goal:
    if status == GoalStatus.COMPLETE:
        how = "Give your final answer" if kept.active else "Make it active, and give your final answer"
        raise ToolError(f"Only the judge completes a goal. This one is {kept.status}. {how}, which the judge checks.")
    wanted = GoalStatus(one_of(status, "status", ("active", "paused", "blocked")))
    is_spent = kept.status is GoalStatus.COMPLETE or kept.attempts >= kept.max_attempts
    attempts = 0 if wanted is GoalStatus.ACTIVE and is_spent else kept.attempts
    return replace(kept, status=wanted, attempts=attempts, note=within(note, _LONGEST_NOTE, "A note") or kept.note)


def _described(kept: Goal) -> str:
    lines = {
        "Objective": kept.objective,
        "Criteria": kept.criteria,
        "Status": kept.status,
        "Attempts": f"{kept.attempts} of {kept.max_attempts}",
        "Advised budget in tokens": kept.budget_tokens,
        "Note": kept.note,
    }
    return "\n".join(f"{name}: {value}" for name, value in lines.items() if value)
