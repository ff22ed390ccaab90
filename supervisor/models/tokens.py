"""Estimating tokens without a tokenizer."""

from collections.abc import Sequence

from pepe.protocol.messages import Message, text_of
from pepe.protocol.tools import ToolSpec

_PER_MESSAGE = 8
_PER_ATTACHMENT = 1000


def estimate_text(text: str) -> int:
    """Four ASCII characters make a token. A CJK character is about one, and a Cyrillic or accented one half."""
    extra_bytes = 0 if text.isascii() else len(text.encode(errors="surrogatepass")) - len(text)
    return (len(text) + extra_bytes * 3 // 2 + 3) // 4


def estimate(messages: Sequence[Message]) -> int:
    """It is asked several times a step, so plain text is counted without a call."""
    return sum(
        [
            _PER_MESSAGE + (len(text) + 3) // 4
            if type(text := message.get("content")) is str and text.isascii() and "tool_calls" not in message
            else _estimate_message(message)
            for message in messages
        ]
    )


class Tally:
    """`estimate` for a conversation that mostly grows, and whose messages are not changed in place."""

    def __init__(self) -> None:
        self._counted: list[Message] = []
        self._tokens = 0

    def estimate(self, messages: Sequence[Message]) -> int:
        given, known = list(messages), len(self._counted)
        if given[:known] != self._counted:
            known = self._tokens = 0
        self._tokens += estimate(given[known:])
        self._counted = given
        return self._tokens


def estimate_tools(tools: Sequence[ToolSpec]) -> int:
    return sum([estimate_text(tool.encoded) for tool in tools])


def _estimate_message(message: Message) -> int:
    tokens = _PER_MESSAGE + estimate_text(text_of(message))
    if isinstance(parts := message.get("content"), list):
        tokens += _PER_ATTACHMENT * sum(isinstance(part, dict) and "text" not in part for part in parts)
    for call in calls if isinstance(calls := message.get("tool_calls"), list) else ():
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
            tokens += _PER_MESSAGE + estimate_text(f"{function.get('name')}{function.get('arguments')}")
    return tokens
