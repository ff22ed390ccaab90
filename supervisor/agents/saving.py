"""Adding and changing agents, checked against the tools and plugins that exist."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.agents import Must, Saved, save_agent, written
from pepe.supervisor.config.file import Draft, Guard, unguarded
from pepe.supervisor.config.view import EVERYONE, FIRST_AGENT, Agent, Config, Project, Scope
from pepe.supervisor.plugins.enabling import check_enabled, trust_hooks
from pepe.supervisor.slots.pins import check_pins
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import BUILTIN_NAMES, all_tools, check_names, expanded, listed_by

_NAMING_TOOLS = ("tools", "auto_approve", "trust_untrusted_content")


@dataclass(frozen=True)
class AgentChange:
    """`fields` are keys of the agent's entry in the config; None unsets one. `slots` are added to its pins."""

    name: str
    fields: Mapping[str, Any]
    slots: Mapping[str, str] = field(default_factory=dict)
    project: str | None = None
    default: bool = False
    must: Must | None = None


async def save(services: Services, change: AgentChange, *, guard: Guard = unguarded) -> Saved:
    lists = {key: named for key in _NAMING_TOOLS if isinstance(named := change.fields.get(key), list)}
    may_get_all = change.must != "exist" and "tools" not in lists
    tools = list(await all_tools(services)) if may_get_all else await _known(services, *lists.values())
    for key, named in lists.items():
        check_names(named, tools if key == "tools" else [*tools, "*"])
    pins = await check_pins(services, change.slots)
    warnings = [*pins.warnings, *await check_enabled(services.file, services.catalog, change.fields)]

    def trust(draft: Draft, owner: Project) -> None:
        pins.write_trust(draft)
        trust_hooks(draft, change.fields, owner)

    fields = {**change.fields, **({"slots": change.slots} if change.slots else {})}
    saved = await asyncio.to_thread(
        save_agent,
        services.file,
        change.name,
        fields,
        all_tools=tools,
        project=change.project,
        default=change.default,
        must=change.must,
        guard=guard,
        also=trust,
    )
    await pins.record(services)
    if saved.is_new and "tools" not in fields and (theirs := [name for name in tools if name not in BUILTIN_NAMES]):
        warnings.append(f"It has every tool, these of plugins too: {', '.join(theirs)}.")
    entry = saved.agent.entry
    if fields.keys() & {"triage_model", "simple_model"} and bool(entry.triage_model) != bool(entry.simple_model):
        warnings.append("Triage runs only when both triage_model and simple_model are set.")
    if fields.get("system_prompt") and (source := await asyncio.to_thread(_outranking, services, saved.agent)):
        warnings.append(f"Its persona comes from {source}, which outranks system_prompt.")
    return Saved(saved.agent, saved.is_new, [*warnings, *saved.warnings])


async def _known(services: Services, *lists: Sequence[str]) -> list[str]:
    """Tools enough to check these names. Finding those beyond the builtins can start plugins and MCP servers."""
    return list(BUILTIN_NAMES if set().union(*lists) <= {*BUILTIN_NAMES, "*"} else await all_tools(services))


def _outranking(services: Services, agent: Agent) -> str | None:
    if agent.entry.langfuse_prompt:
        return "Langfuse"
    soul = services.file.home.workspace(agent.project.name, agent.name) / "SOUL.md"
    with suppress(OSError):
        return str(soul) if soul.lstat().st_size else None
    return None


async def add_owner(services: Services, *, stops_after_outside_content: bool) -> Saved:
    """The very first agent, which is the operator's own: it has every tool, and asks for nothing."""

    def is_first(config: Config) -> None:
        if config.agents:
            raise UsageError("There is an agent already, so no owner agent was made.")

    fields: dict[str, Any] = {"can_manage": [EVERYONE], "auto_approve": ["*"]}
    if not stops_after_outside_content:
        fields["trust_untrusted_content"] = True
    return await save(services, AgentChange(FIRST_AGENT, fields, must="be_new"), guard=is_first)


async def change_tools(
    services: Services,
    agent: str,
    *,
    add: Sequence[str] = (),
    remove: Sequence[str] = (),
    project: str | None = None,
    guard: Guard = unguarded,
) -> Agent:
    """Against its list as it is under the lock, so that changes made at once all count."""
    known = await _known(services, add, remove)
    check_names(add, known)

    def edit() -> Agent:
        with services.file.edit(guard) as draft:
            found = draft.before.agent(agent, project)
            tools = listed_by(found)
            check_names([name for name in remove if name not in tools], known)
            gone, kept = {*remove, *expanded(remove, known)}, []
            for name in tools:
                meant = expanded([name], known)  # to take one tool out of `mcp__SERVER__*`, the others are spelt out
                kept += [name] if gone.isdisjoint([name, *meant]) else [tool for tool in meant if tool not in gone]
            draft.entry(Scope.of(found))["tools"] = list(dict.fromkeys([*kept, *add]))
        return written(services.file, found)

    return await asyncio.to_thread(edit)
