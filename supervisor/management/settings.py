"""config_set, and the few settings that it may write."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pepe.protocol.errors import ToolError
from pepe.supervisor.config.file import ConfigFile, Guard
from pepe.supervisor.config.view import EVERYONE, Config, Project
from pepe.supervisor.management.authority import acting, managed, needed, one_of, within
from pepe.supervisor.tools.tool import ToolContext

_DESCRIPTION_CHARACTERS = 1000


def _check_model(ctx: ToolContext, value: str, config: Config) -> None:
    caller = acting(ctx, config)
    config.connection(value, caller.project)
    for agent in config.agents_of(caller.project):
        if agent.entry.model is None and not config.may_manage(caller, agent):
            raise ToolError(f"Sorry, that would change the model of {agent.name}, which you do not manage.")
    if caller.project is config.project() and EVERYONE not in (caller.entry.can_manage or ()):
        others = (project.entry for project in config.projects if project is not caller.project)
        if any(entry.global_models and not entry.default_model for entry in others):
            raise ToolError("Sorry, other projects use that default too, so you must manage every agent to change it.")


def _check_agent(ctx: ToolContext, value: str, config: Config) -> None:
    caller, chosen = acting(ctx, config), managed(ctx, config, value)
    present = config.find_default_agent(chosen.project)
    if present and not config.may_manage(caller, present):
        raise ToolError(f"Sorry, that would take the place of {present.name}, which you do not manage.")


def _check_description(ctx: ToolContext, value: str, config: Config) -> None:
    acting(ctx, config)
    within(value, _DESCRIPTION_CHARACTERS, "A description")


def _check_uncapped(ctx: ToolContext, value: str, config: Config) -> None:
    """The zone says when a month's caps start again, and the currency what a budget means."""
    acting(ctx, config)
    if any(item.entry.budget is not None or item.entry.message_limit is not None for item in config.projects):
        raise ToolError("Monthly caps depend on this setting, so only the operator can change it, in config.json.")


@dataclass(frozen=True)
class _Setting:
    check: Callable[[ToolContext, str, Config], None]
    of_installation: bool = False


_SETTINGS = {
    "default_model": _Setting(_check_model),
    "default_agent": _Setting(_check_agent),
    "description": _Setting(_check_description),
    "timezone": _Setting(_check_uncapped, of_installation=True),
    "currency": _Setting(_check_uncapped, of_installation=True),
}


async def config_set(ctx: ToolContext, setting: str | None = None, value: str | None = None) -> str:
    """Change one setting of your project. With no arguments, list those that can be changed."""
    from pepe.supervisor.agents import set_project

    services = ctx.slots.services
    config = services.file.current()
    project = acting(ctx, config).project
    known = {name: now for name, now in values(config, project).items() if _is_open(config, project, name)}
    if not setting:
        return "\n".join(f"{name}: {'not set' if now in (None, '') else now}" for name, now in known.items())
    one_of(setting, "setting", known)
    value = needed(value, "value", "config_set")
    guard = partial(_SETTINGS[setting].check, ctx, value)
    if _SETTINGS[setting].of_installation:
        await asyncio.to_thread(_set_for_all, services.file, setting, value, guard)
    else:
        await set_project(services, project.id, {setting: value}, guard=guard)
    return f"{setting} is now {value}. It holds from the next message."


def values(config: Config, project: Project) -> dict[str, Any]:
    agent, entry, document = config.find_default_agent(project), project.entry, config.document
    return {
        "default_model": entry.default_model or (document.default_model if entry.global_models else None),
        "default_agent": agent and agent.name,
        "description": entry.description,
        "timezone": document.timezone,
        "currency": document.currency,
    }


def _is_open(config: Config, project: Project, setting: str) -> bool:
    return project is config.project() or not _SETTINGS[setting].of_installation


def _set_for_all(file: ConfigFile, setting: str, value: str, guard: Guard) -> None:
    with file.edit(guard) as draft:
        draft.raw[setting] = value
