"""A history that a client wrote. Whatever role it gives a text, that text is on its way in."""

from pepe.protocol.hooks import Stage
from pepe.protocol.messages import Message
from pepe.supervisor.privacy.texts import rewritten, texts_of
from pepe.supervisor.turn.state import Turn

_SOME_TOOL = "tool"


async def heard(turn: Turn) -> list[Message]:
    """The request's history, once the hooks have seen all of it."""
    if not (turn.hooks.enabled or turn.path.boundary):
        return list(turn.request.history)
    history = [_unnamed(turn, await _hooked(turn, message)) for message in turn.request.history]
    turn.path.vouch_for(history)
    return history


async def _hooked(turn: Turn, message: Message) -> Message:
    stages: tuple[Stage, ...] = ("inbound", "tool_result") if message["role"] == "tool" else ("inbound",)
    texts = {text: text for _, text in texts_of(message)}
    for stage in stages:
        texts = {given: await turn.hooks.text(stage, text) for given, text in texts.items()}
    return rewritten(message, lambda kind, text: texts[text])


def _unnamed(turn: Turn, message: Message) -> Message:
    """No hook sees the name in a call, so only those of the agent's own tools stay."""
    for call in message.get("tool_calls", ()):
        if call["function"]["name"] not in turn.toolbox.tools:
            call["function"]["name"] = _SOME_TOOL
    return message
