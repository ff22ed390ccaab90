"""Changing agents and their projects' defaults, checked against the tools and plugins that exist."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pepe.protocol.errors import ConfigError
from pepe.supervisor.config.agents import locate, save_agent
from pepe.supervisor.config.file import Draft
from pepe.supervisor.config.view import Agent, Config, Project, Scope
from pepe.supervisor.plugins.enabling import check_enabled, hooks_of, observers_of, trust_hooks
from pepe.supervisor.slots.pins import check_pins
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import BUILTIN_NAMES, all_tools, check_names, listed_by

_NAMING_TOOLS = ("tools", "auto_approve", "trust_untrusted_content")


@dataclass(frozen=True)
class AgentChange:
    """`fields` are keys of the agent's entry in the config. `slots` are added to the pins that it has."""

    name: str
    fields: Mapping[str, Any]
    slots: Mapping[str, str]
    project: str | None = None
    default: bool = False


@dataclass(frozen=True)
class Saved:
    agent: Agent
    is_new: bool
    warnings: list[str]


async def save(services: Services, change: AgentChange) -> Saved:
    tools = list(await all_tools(services))
    for key in _NAMING_TOOLS:
        if isinstance(named := change.fields.get(key), list):
            check_names(named, tools if key == "tools" else [*tools, "*"])
    pins = await check_pins(services, change.slots)
    warnings = [*pins.warnings, *await check_enabled(services.file, services.catalog, change.fields)]

    def trust(draft: Draft) -> None:
        pins.write_trust(draft)
        trust_hooks(draft, change.fields, locate(draft, "an agent", change.name, change.project)[0])

    fields = {**change.fields, **({"slots": change.slots} if change.slots else {})}
    agent, is_new = save_agent(
        services.file,
        change.name,
        fields,
        all_tools=tools,
        project=change.project,
        default=change.default,
        also=trust,
    )
    await pins.record(services)
    if is_new and "tools" not in fields and (theirs := [name for name in tools if name not in BUILTIN_NAMES]):
        warnings.append(f"With no --tools it has every tool, these of plugins too: {', '.join(theirs)}.")
    return Saved(agent, is_new, warnings)


async def set_project(services: Services, name: str, lists: Mapping[str, list[str]]) -> list[str]:
    """Set the `hooks` or `observers` of the agents that name none of their own. Returns warnings."""
    warnings = await check_enabled(services.file, services.catalog, lists)
    with services.file.edit() as draft:
        draft.entry(Scope(draft.before.project(name))).update({f"default_{key}": names for key, names in lists.items()})
        trust_hooks(draft, lists, draft.before.project(name))
    return warnings


def describe_agents(config: Config, project: Project | None) -> list[dict[str, Any]]:
    """The agents of one project, or with None of all."""
    defaults = {_default_id(config, item) for item in ([project] if project else config.projects)}
    return [
        {
            "name": agent.handle,
            "id": agent.id,
            "project": agent.project.name,
            "default": agent.id in defaults,
            "model": agent.entry.model,
            "description": agent.entry.description,
            "tools": listed_by(agent),
            "auto_approve": agent.entry.auto_approve,
            "slots": agent.entry.slots,
            "hooks": hooks_of(agent),
            "observers": observers_of(agent),
        }
        for agent in config.agents
        if project is None or agent.project is project
    ]


def _default_id(config: Config, project: Project) -> str | None:
    try:
        return config.default_agent(project).id
    except ConfigError:
        return None
