"""The gate: whether one tool call may run."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.protocol.events import Emit, Notice
from pepe.protocol.tools import is_listed
from pepe.supervisor.config.agents import approve_always
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.view import Agent
from pepe.supervisor.permissions.person import Answer, Caution, Person, Question
from pepe.supervisor.permissions.taint import Outside

_FREE = """
    ask_user config_get docs doctor fetch_url list_dir memory_search read_file scan_skill send_to_agent skill web_search
"""
FREE = frozenset(_FREE.split())
_REFUSED = "The user refused this {tool} call. Do not try to get the same effect another way."


@dataclass
class Gate:
    """That of one run. `allowed` are approved for the run, tainted or not; `session_grants` outlive it."""

    file: ConfigFile
    agent: Agent
    person: Person | None
    emit: Emit
    allowed: set[str] = field(default_factory=set)
    session_grants: set[str] = field(default_factory=set)

    async def refusal(
        self, tool: str, arguments: dict[str, Any], taint: Collection[Outside], plugin: str | None = None
    ) -> str | None:
        """None if the call may run; otherwise why not. `plugin` is the one that the tool belongs to."""
        if (tool in FREE and plugin is None) or is_listed(tool, self.allowed):
            return None
        tainted_by = tuple(sorted({item.source for item in taint if plugin is None or item.spares != plugin}))
        entry = self.agent.entry
        approved = tool in self.session_grants or covers(entry.auto_approve, tool)
        if approved and (not tainted_by or covers(entry.trust_untrusted_content, tool)):
            return None
        if self.person is None:
            return self._nobody_to_ask(tool, tainted_by, approved)
        answers = tuple(answer for answer in Answer if answer is not Answer.RUN or tainted_by)
        answer = await self.person.approve(Question(self.agent.handle, tool, arguments, answers, tainted_by))
        if answer is Answer.DENY or answer not in answers:
            return _REFUSED.format(tool=tool)
        await self._grant(answer, tool)
        return None

    async def explicit_refusal(
        self, tool: str, arguments: dict[str, Any], taint: Collection[Outside], caution: Caution
    ) -> str | None:
        """`refusal` for a call that needs a person's yes. No grant covers it, and the yes grants nothing more."""
        if self.person is None:
            return (
                f"{tool} was refused: {caution.reason}. That needs a person's yes each time, which no pre-approval "
                f"replaces, and nobody can be asked here. {caution.remedy}"
            )
        tainted_by = tuple(sorted({item.source for item in taint}))
        question = Question(self.agent.handle, tool, arguments, (Answer.ONCE, Answer.DENY), tainted_by, caution)
        return None if await self.person.approve(question) is Answer.ONCE else _REFUSED.format(tool=tool)

    async def _grant(self, answer: Answer, tool: str) -> None:
        if answer is Answer.RUN:
            self.allowed.add(tool)
        if answer in (Answer.SESSION, Answer.ALWAYS):
            self.session_grants.add(tool)
        if answer is Answer.ALWAYS:
            try:
                await asyncio.to_thread(approve_always, self.file, self.agent, tool)
            except PepeError as error:
                self.emit(Notice(f"{tool} is allowed for this session only, since the choice was not saved: {error}"))

    def _nobody_to_ask(self, tool: str, tainted_by: tuple[str, ...], approved: bool) -> str:
        handle, entry = self.agent.handle, self.agent.entry
        once = f"`pepe run --allow {tool}`"
        if tainted_by:
            cause = f"this run has read outside content ({', '.join(tainted_by)})"
            cause += ", which suspends its pre-approval," if approved else ", it is not pre-approved,"
            trusted = entry.trust_untrusted_content if isinstance(entry.trust_untrusted_content, list) else []
            lasting = f" --trust-untrusted-content {','.join(dict.fromkeys([*trusted, tool]))}"
        else:
            cause, lasting = "it is not pre-approved", ""
        if not approved:
            lasting = f" --auto-approve {','.join([*entry.auto_approve, tool])}{lasting}"
        return (
            f"{tool} was refused: {cause} and nobody can be asked here. "
            f"The operator can allow it with {once}, or for good with `pepe agent add {handle}{lasting}`."
        )


def covers(setting: bool | list[str], tool: str) -> bool:
    return setting if isinstance(setting, bool) else is_listed(tool, setting) or "*" in setting
