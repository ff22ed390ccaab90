"""Sending the agent on until the judge accepts its answer, or the attempts run out."""

from dataclasses import replace

from pepe.protocol.events import Assistant, AssistantDelta, Emit, Judged
from pepe.supervisor.goals.judge import judge, stated
from pepe.supervisor.goals.record import read_under, written_under
from pepe.supervisor.sessions.goal import Goal, GoalStatus
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.attempts import Attempts
from pepe.supervisor.turn.request import Stop, TurnRequest, TurnResult
from pepe.supervisor.turn.run import run_turn

BLOCKED_NOTE = "(stopped: goal not met)"
_ADVICE = "The judge sees your final answer and nothing else, so put the result or the evidence for it there."


async def run_goal(services: Services, request: TurnRequest, goal: Goal, emit: Emit) -> tuple[TurnResult, Goal]:
    """A turn for an operator's goal, and what became of that. The agent has no tool with which to change it."""
    agent = (config := services.file.current()).agent(request.agent, request.project)
    if goal.judge is not None:
        config.connection(goal.judge, agent.project)
    session = SessionState(goal=goal)
    relay = Relay(withheld=request.relay.withheld | {"goal"}, allow_with="pepe goal --allow")
    prompt = f"{stated(goal)}\n\nWork until this is reached. A separate judge decides whether it is. {_ADVICE}"
    result = await run_turn(services, replace(request, prompt=prompt, session=session, relay=relay), emit)
    assert session.goal
    return result, session.goal


async def pursue(attempts: Attempts, content: str, stop: Stop) -> tuple[str, Stop]:
    """Takes over from a turn's first answer, and returns its last."""
    turn, judged = attempts.turn, 0
    session, taint = turn.request.session, turn.toolbox.taint
    while (goal := session.goal) and goal.active:
        verdict = await judge(turn, goal, content)
        # Counted here too, or an agent that set its goal anew in each attempt would never run out of them.
        judged = max(judged, goal.attempts) + 1
        unmet = GoalStatus.ACTIVE if judged < goal.max_attempts else GoalStatus.BLOCKED
        status = GoalStatus.COMPLETE if verdict.met else unmet
        session.goal = written_under(replace(goal, status=status, attempts=judged, note=verdict.feedback), taint)
        shown = await turn.hooks.text("outbound", turn.path.restored(verdict.feedback))
        turn.emit(Judged(judged, goal.max_attempts, verdict.met, shown, status.value))
        if verdict.met:
            return content, Stop.ANSWERED
        read_under(goal, taint)
        refused = (
            f"The judge did not accept attempt {judged} of {goal.max_attempts} at your goal.\n\n{stated(goal)}\n\n"
            f"Its feedback:\n{verdict.feedback or 'It gave none.'}\n\n"
        )
        if status is GoalStatus.BLOCKED:
            await attempts.tell(f"{refused}No attempt is left, so the goal is blocked.")
            turn.emit(AssistantDelta(BLOCKED_NOTE))
            turn.emit(Assistant(BLOCKED_NOTE))
            return f"{content}\n\n{BLOCKED_NOTE}".strip(), Stop.GOAL_BLOCKED
        await attempts.tell(f"{refused}Go on with the work, then give your whole answer again. {_ADVICE}")
        content, stop = await attempts.make()
    return content, stop
