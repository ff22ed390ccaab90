"""Estimating tokens without a tokenizer."""

import json
import weakref
from collections.abc import Sequence

from pepe.protocol.messages import Message, text_of
from pepe.protocol.tools import ToolSpec

_PER_MESSAGE = 8
_PER_ATTACHMENT = 1000
# By the id of a spec, while it lives: every step asks again, and a spec cannot be hashed.
_TOOL_TOKENS: dict[int, int] = {}


def estimate_text(text: str) -> int:
    """Four ASCII characters make a token. A CJK character is about one, and a Cyrillic or accented one half."""
    extra_bytes = 0 if text.isascii() else len(text.encode(errors="surrogatepass")) - len(text)
    return (len(text) + extra_bytes * 3 // 2 + 3) // 4


def estimate(messages: Sequence[Message]) -> int:
    return sum(map(_estimate_message, messages))


def estimate_tools(tools: Sequence[ToolSpec]) -> int:
    return sum(map(_estimate_tool, tools))


def _estimate_tool(tool: ToolSpec) -> int:
    if id(tool) not in _TOOL_TOKENS:
        _TOOL_TOKENS[id(tool)] = estimate_text(json.dumps(tool.to_json(), ensure_ascii=False))
        weakref.finalize(tool, _TOOL_TOKENS.pop, id(tool), None)
    return _TOOL_TOKENS[id(tool)]


def _estimate_message(message: Message) -> int:
    tokens = _PER_MESSAGE + estimate_text(text_of(message))
    if isinstance(parts := message.get("content"), list):
        tokens += _PER_ATTACHMENT * sum(isinstance(part, dict) and "text" not in part for part in parts)
    for call in calls if isinstance(calls := message.get("tool_calls"), list) else ():
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
            tokens += _PER_MESSAGE + estimate_text(f"{function.get('name')}{function.get('arguments')}")
    return tokens
