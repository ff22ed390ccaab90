"""What a session remembers from turn to turn, apart from its messages."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.protocol.messages import Message
from pepe.supervisor.config.view import Agent
from pepe.supervisor.privacy.vault import Vault


@dataclass
class RollingSummary:
    """`text` stands for the conversation's first `covered` messages, notes aside, whose digest is `digest`."""

    text: str = ""
    covered: int = 0
    digest: str = ""


@dataclass
class SessionState:
    """A surface keeps one for each conversation, and gives it to every turn.

    `model` is the connection that triage chose. `ended` is set by an agent that wants the next turn to start afresh.
    """

    agent_id: str | None = None
    began_at: float = field(default_factory=time.time)
    grants: set[str] = field(default_factory=set)
    triaged: bool = False
    model: str | None = None
    summary: RollingSummary = field(default_factory=RollingSummary)
    vault: Vault = field(default_factory=Vault)
    ended: bool = False

    def bind(self, agent: Agent) -> None:
        """A session is its first agent's for good, so that no grant or redacted value passes to another."""
        if self.agent_id not in (None, agent.id):
            raise UsageError(f"This session belongs to another agent than {agent.handle}. Start a new one.")
        self.agent_id = agent.id

    def to_json(self, messages: Sequence[Message]) -> dict[str, Any]:
        """Without the grants, which end with the process."""
        kept = {name: getattr(self, name) for name in ("began_at", "triaged", "model")}
        return {**kept, "summary": dict(vars(self.summary)), "vault": self.vault.to_json(messages)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], messages: Sequence[Message]) -> "SessionState":
        rebuilt = {"summary": RollingSummary(**stored["summary"]), "vault": Vault.from_json(stored["vault"], messages)}
        return cls(**{**stored, **rebuilt})
