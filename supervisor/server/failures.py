"""A turn's error, as a client may be told it.

The error's own words are for the operator: they name paths, providers, amounts and commands. So none of them is passed
on, and the run's trace has them all.
"""

import asyncio
import errno
from typing import Any

from pepe.protocol.errors import ConfigError, UsageError
from pepe.supervisor.models.errors import ContextOverflow, InputRejected, ModelError, ModelRefused
from pepe.supervisor.privacy.errors import RedactionFailed
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.sessions.aborting import Aborted
from pepe.supervisor.sessions.lock import Busy
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.turn.conversation import AgentRemoved
from pepe.supervisor.turn.request import EmptyPrompt, TurnTimeout
from pepe.supervisor.usage.terms import CapReached

_QUOTA = "insufficient_quota"
_RETRY_SECONDS = 5

# The first that fits. The last column says whether the same request may fare better soon.
_TOLD: tuple[tuple[type[BaseException], int, str, str, bool], ...] = (
    (CapReached, 429, _QUOTA, "This project has reached its limit for the month.", False),
    (ContextOverflow, 400, "context_length_exceeded", "The conversation is too long for the agent's model.", False),
    (InputRejected, 400, "input_rejected", "The agent's model rejects an image, or the content, of this chat.", False),
    (ModelRefused, 502, "model_error", "The agent's model gave no answer.", False),
    (ModelError, 502, "model_error", "The agent's model gave no answer.", True),
    (TurnTimeout, 504, "turn_timeout", "The turn was stopped at its time limit.", False),
    (RedactionFailed, 500, "redaction_failed", "Redaction failed, so the turn was stopped.", True),
    (StoreError, 503, "storage_unavailable", "The server cannot use its database.", True),
    (AgentRemoved, 404, "model_not_found", "The agent was removed.", False),
    (EmptyPrompt, 400, "empty_message", "The message is empty.", False),
    (Busy, 409, "session_busy", "A turn is running in this session.", True),
    (Aborted, 409, "turn_aborted", "The turn was aborted.", False),
    (asyncio.CancelledError, 503, "shutting_down", "The server is shutting down, and has stopped the turn.", True),
    (ConfigError, 500, "agent_misconfigured", "The agent cannot run as it is set up. Tell the operator.", False),
    (UsageError, 400, "turn_refused", "The agent cannot take this message now.", False),
    (BaseException, 500, "turn_failed", "The turn failed. The operator can see why.", True),
)


class Failure(Refusal):
    """`run_id` names the trace, if the turn got as far as having one."""

    def __init__(self, status: int, code: str, message: str, *, passing: bool, run_id: str | None = None) -> None:
        super().__init__(status, code, message, retry_after=_RETRY_SECONDS if status == 503 else None)
        self.run_id = run_id
        if run_id:
            self.headers |= run_headers(run_id)
        if not passing:
            self.headers["X-Should-Retry"] = "false"

    def to_json(self) -> dict[str, Any]:
        error = super().to_json()["error"]
        if self.code == _QUOTA:
            error["type"] = _QUOTA
        return {"error": {**error, "run_id": self.run_id} if self.run_id else error}


def run_headers(run_id: str) -> dict[str, str]:
    """Under the name that OpenAI's clients show as `request_id`."""
    return {"X-Request-Id": run_id}


def refusal_for(error: BaseException, run_id: str | None = None, *, acted: bool = False) -> Refusal:
    """With `acted`, the turn has done something that must not be done twice, so clients are told not to retry."""
    if isinstance(error, Refusal):
        return error
    if _is_full_disk(error):
        return Failure(507, "disk_full", "The server's disk is full. Tell the operator.", passing=False, run_id=run_id)
    status, code, message, passing = next(row[1:] for row in _TOLD if isinstance(error, row[0]))
    return Failure(status, code, message, passing=passing and not acted, run_id=run_id)


def _is_full_disk(error: BaseException | None) -> bool:
    while error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = error.__cause__
    return False
