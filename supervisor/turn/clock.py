"""Telling the model the time. It travels with each user message, since a clock in the system prompt defeats caching."""

from collections.abc import Sequence
from datetime import UTC, datetime

from pepe.protocol.messages import Message
from pepe.protocol.text import reminder
from pepe.supervisor.config.view import Config

SENT = "_sent"
"""On a user's message: the note of its time, kept so that every later request repeats it byte for byte."""


def local(config: Config, at: float) -> datetime:
    if config.document.timezone is None:
        return datetime.fromtimestamp(at, UTC)
    from zoneinfo import ZoneInfo

    return datetime.fromtimestamp(at, ZoneInfo(config.document.timezone))


def time_note(config: Config, at: float) -> str:
    return reminder(f"Sent on {local(config, at):%A %Y-%m-%d at %H:%M} ({config.document.timezone or 'UTC'}).")


def with_times(messages: Sequence[Message]) -> list[Message]:
    return [_with_time(message) if SENT in message else message for message in messages]


def _with_time(message: Message) -> Message:
    if isinstance(content := message.get("content"), list):
        return {**message, "content": [*content, {"type": "text", "text": message[SENT]}]}
    return {**message, "content": f"{content}\n\n{message[SENT]}"} if isinstance(content, str) else message
