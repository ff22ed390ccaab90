"""The builtin harness: ask the model, run the tools that it calls, and again, until it answers."""

from collections.abc import Sequence

from pepe.protocol.events import Assistant, AssistantDelta, ToolResult
from pepe.protocol.messages import Message
from pepe.protocol.text import reminder
from pepe.supervisor.models.reply import Call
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


async def run_loop(turn: Turn, transcript: list[Message]) -> tuple[str, Stop]:
    """`transcript` only grows. What is sent is a copy of it, which compaction shortens."""
    context, repeats = list(transcript), Repeats()
    lessons = learning.Learning() if learning.is_on(turn.slots.caller.agent, turn.toolbox.tools) else None

    def add(*messages: Message) -> None:
        transcript.extend(messages)
        context.extend(messages)

    def stop(why: Stop, text: str = "") -> tuple[str, Stop]:
        turn.emit(AssistantDelta(_STOP_NOTES[why]))
        turn.emit(Assistant(_STOP_NOTES[why]))
        content = f"{text}\n\n{_STOP_NOTES[why]}".strip()
        add({"role": "assistant", "content": content})
        return content, why

    for _ in range(turn.slots.caller.agent.entry.max_iterations or DEFAULT_ITERATIONS):
        reply = await turn.next_reply(context)
        add(reply.message)
        if not reply.calls:
            return reply.text, Stop.ANSWERED
        results = await turn.run_tools(reply.calls)
        rounds, messages = repeats.rounds(reply.calls, results), [result_message(result) for result in results]
        if rounds == WARN_AT:
            messages[-1]["content"] += f"\n{reminder(_WARNING)}"
        add(*messages)
        if lessons:
            _learn(lessons, reply.calls, results, context)
        if rounds == STOP_AT:
            context.append(note(_LAST_WORD))
            return stop(Stop.REPEATING, (await turn.next_reply(context, tools=False)).text)
    return stop(Stop.MAX_ITERATIONS)


def _learn(
    lessons: learning.Learning, calls: Sequence[Call], results: Sequence[ToolResult], context: list[Message]
) -> None:
    """Keep the one note that applies in what is sent. It stays where it is, so the provider's cache holds."""
    before = lessons.note
    lessons.observe(zip((call.arguments for call in calls), results, strict=True))
    if before and before != lessons.note:
        context[:] = [message for message in context if message.get("content") != reminder(before)]
    if lessons.note and all(message.get("content") != reminder(lessons.note) for message in context):
        context.append(note(lessons.note))
