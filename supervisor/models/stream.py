"""One request and its streamed answer, within the connection's deadlines."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

from pepe.supervisor.config.schema import ModelEntry
from pepe.supervisor.models.answer import Answer
from pepe.supervisor.models.faults import Disconnected, Fault, Kind
from pepe.supervisor.models.frames import Frames

# How long a finished answer waits for its usage and for the end of the stream.
_AFTER_FINISH_SECONDS = 5.0
_AFTER_DONE_SECONDS = 0.25
_SLACK_SECONDS = 0.25


async def read_into(
    answer: Answer, reply: AbstractAsyncContextManager[AsyncIterator[bytes]], entry: ModelEntry
) -> None:
    """Returns only if the answer is whole: the server gave a finish reason or `[DONE]`."""
    frames = Frames(entry.overflow_phrases)
    now = asyncio.get_running_loop().time
    idle = entry.idle_timeout_ms / 1000
    slack = min(idle / 100, _SLACK_SECONDS)
    deadline = now() + entry.timeout_ms / 1000
    due = min(deadline, now() + idle)
    try:
        async with asyncio.timeout_at(due) as timer, reply as chunks:
            async for chunk in chunks:
                # Only a frame is a sign of life: a dead generation goes on sending comments.
                for frame in frames.feed(chunk):
                    answer.take(frame)
                    due = now() + (min(idle, _AFTER_FINISH_SECONDS) if answer.finish_reason else idle)
                if frames.done:
                    deadline = min(deadline, now() + _AFTER_DONE_SECONDS)
                due = min(deadline, due)
                # A timer costs more to move than a chunk to read, so it is set a little late, and mostly left.
                if not (timer.expired() or due <= (timer.when() or 0) <= due + slack):
                    timer.reschedule(due + slack)
    except TimeoutError:
        if not (frames.done or answer.finish_reason):
            raise _late(entry, overall=due == deadline) from None
    except Disconnected:
        if not (frames.done or answer.finish_reason):
            raise
    else:
        for frame in frames.end():
            answer.take(frame)
        if not (frames.done or answer.finish_reason):
            raise Fault(Kind.OUTAGE, "the reply ended before it was finished")


def _late(entry: ModelEntry, *, overall: bool) -> Fault:
    if overall:
        reason = f"the reply was not finished in {entry.timeout_ms / 1000:g} s"
        return Fault(Kind.RUNAWAY, reason, "For a slow model, raise its timeout_ms.")
    reason = f"nothing came for {entry.idle_timeout_ms / 1000:g} s"
    return Fault(Kind.OUTAGE, reason, "For a slow model, raise its idle_timeout_ms.")
