"""The gate: whether one tool call may run."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.protocol.events import Emit, Notice
from pepe.protocol.folders import folder_of
from pepe.protocol.tools import is_listed
from pepe.supervisor.config.agents import approve_always
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.view import Agent
from pepe.supervisor.permissions.person import Answer, Caution, Person, Question, Unanswered
from pepe.supervisor.permissions.taint import Outside

_FREE = """
    ask_user config_get docs doctor fetch_url list_dir memory_search read_file scan_skill send_to_agent skill web_search
"""
FREE = frozenset(_FREE.split())
READ_ONLY = (FREE - {"send_to_agent"}) | {"delegate"}
"""Calling one of these twice does no harm."""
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
    allow_command: str | None = "pepe run --allow"

    async def refusal(
        self, tool: str, arguments: dict[str, Any], taint: Collection[Outside], plugin: str | None = None
    ) -> str | None:
        """None if the call may run; otherwise why not. `plugin` is the one that the tool belongs to."""
        if (tool in FREE and plugin is None) or is_listed(tool, self.allowed):
            return None
        tainted_by = tuple(sorted({item.source for item in taint if plugin is None or item.spares != plugin}))
        if folder := folder_of(plugin):
            return await self._folders_refusal(tool, arguments, tainted_by, folder)
        entry = self.agent.entry
        approved = tool in self.session_grants or covers(entry.auto_approve, tool)
        if approved and (not tainted_by or covers(entry.trust_untrusted_content, tool)):
            return None
        if self.person is None:
            return self._nobody_to_ask(tool, tainted_by, approved)
        answers = tuple(answer for answer in Answer if answer is not Answer.RUN or tainted_by)
        return await self._ask(Question(self.agent.handle, tool, arguments, answers, tainted_by))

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
        return await self._ask(question)

    async def _folders_refusal(
        self, tool: str, arguments: dict[str, Any], tainted_by: tuple[str, ...], folder: str
    ) -> str | None:
        """For a tool of a folder's plugin. The config never approves one, as any folder can have a tool of its name."""
        grant = f"{tool}@{folder}"
        if grant in self.session_grants and not tainted_by:
            return None
        if self.person is None:
            return (
                f"{tool} was refused: a folder's own tool is never pre-approved, and nobody can be asked here. "
                f"The operator can allow it with `pepe run --allow {tool}`."
            )
        answers = (Answer.ONCE, *([Answer.RUN] if tainted_by else []), Answer.SESSION, Answer.DENY)
        return await self._ask(Question(self.agent.handle, tool, arguments, answers, tainted_by), grant)

    async def _ask(self, question: Question, for_the_session: str | None = None) -> str | None:
        assert self.person
        try:
            answer = await self.person.approve(question)
        except Unanswered as why:
            return f"{question.tool} was refused: {why}. Do not try to get the same effect another way."
        if answer is Answer.DENY or answer not in question.answers:
            return _REFUSED.format(tool=question.tool)
        await self._grant(answer, (answer is Answer.SESSION and for_the_session) or question.tool)
        return None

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
        once = f"`{self.allow_command} {tool}`"
        written = self.file.written().find_same(self.agent) if self.file.home.folder else None
        if written:  # the remedy rewrites the config's lists, so it must not start from the folder's
            entry, approved = written.entry, approved or covers(written.entry.auto_approve, tool)
            if approved and (not tainted_by or covers(entry.trust_untrusted_content, tool)):
                return (
                    f"{tool} was refused: this folder's .pepe/settings.json narrows what is pre-approved, and nobody "
                    f"can be asked here. The operator can allow it with {once}."
                )
        if tainted_by:
            cause = f"this run has read outside content ({', '.join(tainted_by)})"
            cause += ", which suspends its pre-approval," if approved else ", it is not pre-approved,"
            trusted = entry.trust_untrusted_content if isinstance(entry.trust_untrusted_content, list) else []
            lasting = f" --trust-untrusted-content {','.join(dict.fromkeys([*trusted, tool]))}"
        else:
            cause, lasting = "it is not pre-approved", ""
        if not approved:
            lasting = f" --auto-approve {','.join([*entry.auto_approve, tool])}{lasting}"
        either = f"with {once}, or " if self.allow_command else ""
        return (
            f"{tool} was refused: {cause} and nobody can be asked here. "
            f"The operator can allow it {either}for good with `pepe agent add {handle}{lasting}`."
        )


def covers(setting: bool | list[str], tool: str) -> bool:
    return setting if isinstance(setting, bool) else is_listed(tool, setting) or "*" in setting
