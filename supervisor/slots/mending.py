"""Making a compaction plugin's answer a conversation that is valid, and in which it speaks for nobody else."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pepe.protocol.messages import Message, identity, text_of
from pepe.protocol.text import untrusted
from pepe.supervisor.slots.exchanges import exchanges, latest_request, newest_exchange, note, prompt_length

_DROPPED = "[This result was dropped to save space.]"


def mend(original: Sequence[Message], proposed: Sequence[Message]) -> tuple[list[Message], bool]:
    """The messages to send, and whether any of their text is the plugin's.

    Kept messages are taken from `original`, in its order. The system prompt, the latest request and the newest
    exchange always stay: a model that never saw its last result would make the call again.
    """
    kept, added = _match(original, proposed)
    if (request := latest_request(original)) is not None:
        kept[request] = original[request]
    for at in range(newest_exchange(original), len(original)):
        kept.setdefault(at, original[at])
    mended = list(original[: prompt_length(original)])
    for exchange in exchanges(original):
        mended += [note(text) for at in exchange for text in reversed(added.get(at, ()))]
        if any(at in kept for at in exchange):
            mended.append(original[exchange[0]])
            mended += [kept.get(at) or {**original[at], "content": _DROPPED} for at in exchange[1:]]
    mended += [note(text) for text in reversed(added.get(len(original), ()))]
    return mended, bool(added) or any(message is not original[at] for at, message in kept.items())


def _match(original: Sequence[Message], proposed: Sequence[Message]) -> tuple[dict[int, Message], dict[int, list[str]]]:
    """Kept messages by position, and new text, last first, by the position that it goes before."""
    first = prompt_length(original)
    prompt = {identity(message) for message in original[:first]}
    positions: dict[Any, list[int]] = defaultdict(list)
    for at in range(first, len(original)):
        positions[identity(original[at])].append(at)
    results = {message.get("tool_call_id"): at for at, message in enumerate(original) if message["role"] == "tool"}
    kept: dict[int, Message] = {}
    added: dict[int, list[str]] = defaultdict(list)
    following = None
    # From the end, so that of two equal messages the later one is the one kept.
    for message in reversed(proposed):
        key, call_id, text = identity(message), message.get("tool_call_id"), text_of(message)
        if key in prompt:
            continue
        if positions.get(key):
            following = positions[key].pop()
            kept[following] = original[following]
        elif message["role"] == "tool" and isinstance(call_id, str) and call_id in results:
            following = results[call_id]
            kept[following] = {**original[following], "content": untrusted("compaction", text)}
        elif text.strip():
            # A note never comes last, where it would pass for the user's newest words.
            before = following if following is not None else latest_request(original)
            added[len(original) if before is None else before].append(_unwrapped(text))
    return kept, added


def _unwrapped(text: str) -> str:
    return text.strip().removeprefix("<system-reminder>").removesuffix("</system-reminder>").strip()
