"""What a session remembers from turn to turn, apart from its messages."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.view import Agent
from pepe.supervisor.privacy.vault import Vault
from pepe.supervisor.sessions.goal import Goal

_STORED = ("began_at", "triaged", "model", "chosen_model", "ended", "fixed_tokens", "reversible")


@dataclass
class SessionState:
    """That of one conversation: all the branches from one root.

    `model` is the connection that triage chose, and `chosen_model` the one that the user did. `ended` is set by an
    agent that wants the next turn to start afresh. `fixed_tokens` is what the prompt and the tools took last.
    `reversible` is redaction's setting in the latest turn, so that replies are read back as they were shown.
    """

    agent_id: str | None = None
    began_at: float = field(default_factory=time.time)
    grants: set[str] = field(default_factory=set)
    triaged: bool = False
    model: str | None = None
    chosen_model: str | None = None
    vault: Vault = field(default_factory=Vault)
    ended: bool = False
    fixed_tokens: int = 0
    reversible: bool = True
    goal: Goal | None = None

    def bind(self, agent: Agent) -> None:
        """A session is its first agent's for good, so that no grant or redacted value passes to another."""
        if self.agent_id not in (None, agent.id):
            raise UsageError(f"This session belongs to another agent than {agent.handle}. Start a new one.")
        self.agent_id = agent.id

    @property
    def version(self) -> tuple[object, ...]:
        """Changes whenever `to_json` would, at a cost that does not grow with the vault."""
        return *(getattr(self, name) for name in _STORED), self.goal, self.vault.size

    def to_json(self, *, tokens: bool = True) -> dict[str, Any]:
        """Without the grants, which end with the process."""
        goal = {"goal": asdict(self.goal)} if self.goal else {}
        vault = self.vault.to_json(0, None if tokens else 0)
        return {**{name: getattr(self, name) for name in _STORED}, "vault": vault, **goal}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> "SessionState":
        if not stored:
            return cls()
        plain = {name: stored[name] for name in _STORED if name in stored}
        goal = Goal.from_json(stored["goal"]) if "goal" in stored else None
        return cls(**plain, vault=Vault.from_json(stored["vault"]), goal=goal)
