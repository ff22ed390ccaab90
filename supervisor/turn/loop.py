"""The builtin harness: ask the model, run the tools that it calls, and again, until it answers."""

from collections.abc import Callable, Sequence

from pepe.protocol.events import Assistant, AssistantDelta, Steered, ToolResult
from pepe.protocol.messages import Message
from pepe.protocol.text import reminder
from pepe.supervisor.models.reply import Call
from pepe.supervisor.sessions.marks import PASSING
from pepe.supervisor.skills import learning
from pepe.supervisor.slots.exchanges import note
from pepe.supervisor.turn.repeats import STOP_AT, WARN_AT, Repeats
from pepe.supervisor.turn.request import Stop
from pepe.supervisor.turn.state import Turn, result_message

DEFAULT_ITERATIONS = 250
_STOP_NOTES = {
    Stop.MAX_ITERATIONS: "(stopped: max iterations reached)",
    Stop.REPEATING: "(stopped: repeated tool calls)",
}
_WARNING = "You have made these calls before, with the same results. Change your approach, or answer now."
_LAST_WORD = "You are repeating yourself, so your tools are withdrawn. Tell the user what you found and what is left."


async def run_loop(turn: Turn, transcript: list[Message], context: list[Message]) -> tuple[str, Stop]:
    """`transcript` only grows. What is sent is `context`, a copy of it that compaction shortens."""
    repeats = Repeats()
    context[:] = [message for message in context if not message.get(PASSING)]  # those of an earlier attempt
    lessons = learning.Learning() if learning.is_on(turn.slots.caller.agent, turn.toolbox.tools) else None

    def add(message: Message, *, keep: bool = True) -> None:
        transcript.append(message)
        context.append(message)
        if keep:
            turn.keep(message)

    def stop(why: Stop, text: str = "") -> tuple[str, Stop]:
        turn.emit(AssistantDelta(_STOP_NOTES[why]))
        turn.emit(Assistant(_STOP_NOTES[why]))
        content = f"{text}\n\n{_STOP_NOTES[why]}".strip()
        add({"role": "assistant", "content": content})
        return content, why

    for _ in range(turn.slots.caller.agent.entry.max_iterations or DEFAULT_ITERATIONS):
        while said := turn.request.keeper.steering():
            add(await turn.hear(said), keep=False)
            turn.emit(Steered(said.text))
            repeats = Repeats()
        reply = await turn.next_reply(context)
        add(reply.message)
        if not reply.calls:
            return reply.text, Stop.ANSWERED
        results, rounds = await _run_calls(turn, reply.calls, repeats, add)
        if lessons:
            _learn(lessons, reply.calls, results, context)
        if rounds == STOP_AT:
            context.append(_passing(_LAST_WORD))
            return stop(Stop.REPEATING, (await turn.next_reply(context, tools=False)).text)
    return stop(Stop.MAX_ITERATIONS)


async def _run_calls(
    turn: Turn, calls: Sequence[Call], repeats: Repeats, add: Callable[[Message], None]
) -> tuple[list[ToolResult], int]:
    """Each result is added as it comes. Also returns how often this step has come round."""
    results: list[ToolResult] = []
    rounds = 0

    def keep(result: ToolResult) -> None:
        nonlocal rounds
        results.append(result)
        message = result_message(result)
        if len(results) == len(calls) and (rounds := repeats.rounds(calls, results)) == WARN_AT:
            message["content"] += f"\n{reminder(_WARNING)}"
        add(message)

    await turn.run_tools(calls, keep)
    return results, rounds


def _passing(text: str) -> Message:
    return {**note(text), PASSING: True}


def _learn(
    lessons: learning.Learning, calls: Sequence[Call], results: Sequence[ToolResult], context: list[Message]
) -> None:
    """Keep the one note that applies in what is sent. It stays where it is, so the provider's cache holds."""
    before = lessons.note
    lessons.observe(zip((call.arguments for call in calls), results, strict=True))
    if before and before != lessons.note:
        context[:] = [message for message in context if message.get("content") != reminder(before)]
    if lessons.note and all(message.get("content") != reminder(lessons.note) for message in context):
        context.append(_passing(lessons.note))
