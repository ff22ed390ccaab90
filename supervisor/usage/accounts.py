"""Each project's account: what it has spent, and whether it may spend more."""

from dataclasses import dataclass
from enum import StrEnum

from pepe.protocol.context import UsageTier
from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.store.database import Database


class Purpose(StrEnum):
    TURN = "turn"
    TRIAGE = "triage"
    SUMMARY = "summary"
    PLUGIN = "plugin"


@dataclass(frozen=True)
class Spender:
    """On whose account a model call is made, and what for."""

    config: Config
    agent: Agent
    purpose: Purpose
    run_id: str
    source: str
    session_key: str | None


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def admit(self, config: Config, agent: Agent, *, from_customer: bool) -> None:
        """Before a turn starts. Raises if a cap has been reached; otherwise counts a customer's message."""

    def tier(self, config: Config, project: Project) -> UsageTier:
        return "normal"

    def meter(self, spender: Spender) -> None:
        return None
