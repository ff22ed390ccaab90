"""Conversation messages: Chat Completions dicts, plus keys starting with `_` that only Pepe reads."""

import json
from typing import Any

Message = dict[str, Any]

NOTE = "_note"
"""Marks a user-role message that the runtime wrote, such as a summary."""
INTERRUPTED = "This call was interrupted, and its outcome is unknown. Check before you repeat it."
"""The result of a tool call that has none."""


def public(message: Message) -> Message:
    """The message without Pepe's own keys."""
    return {key: value for key, value in message.items() if not key.startswith("_")}


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def identity(message: Message) -> str:
    """Equal for a message and for its copy that has been through a plugin unchanged."""
    return json.dumps(
        [message.get(key) or None for key in ("role", "content", "tool_call_id", "tool_calls")], default=repr
    )
