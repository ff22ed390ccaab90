"""Agents and projects as plain data, for lists, `--json` and the chat tools."""

from contextlib import suppress
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.agents import AGENT_KEYS
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Agent, Config, Project
from pepe.supervisor.plugins.enabling import hooks_of, observers_of
from pepe.supervisor.tools.registry import listed_by


def describe_agents(config: Config, project: Project | None) -> list[dict[str, Any]]:
    """The agents of one project, or with None of all."""
    return [_summary(config, agent) for agent in (config.agents_of(project) if project else config.agents)]


def describe_agent(config: Config, home: Home, agent: Agent) -> dict[str, Any]:
    """Every field. `tools`, `hooks` and `observers` are those in force, and `models` is the chain that results."""
    models = []
    with suppress(UsageError):  # a name that means nothing must not hide the entry that holds it
        models = [connection.name for connection in config.chain(agent)]
    summary = _summary(config, agent)
    fields = agent.entry.model_dump(mode="json", include=set(AGENT_KEYS) - summary.keys())
    return {**summary, **fields, "models": models, "workspace": str(home.workspace(agent.project.name, agent.name))}


def _summary(config: Config, agent: Agent) -> dict[str, Any]:
    default = config.find_default_agent(agent.project)
    return {
        "name": agent.handle,
        "id": agent.id,
        "project": agent.project.name,
        "default": default is not None and default.id == agent.id,
        "model": agent.entry.model,
        "description": agent.entry.description,
        "tools": listed_by(agent),
        "auto_approve": agent.entry.auto_approve,
        "can_message": agent.entry.can_message,
        "can_manage": agent.entry.can_manage,
        "slots": agent.entry.slots,
        "hooks": hooks_of(agent),
        "observers": observers_of(agent),
    }


def describe_project(config: Config, home: Home, project: Project) -> dict[str, Any]:
    """The defaults are those in force."""
    entry, agent, model = project.entry, config.find_default_agent(project), None
    with suppress(UsageError):
        model = config.default_connection(project)
    return {
        "name": project.name,
        "id": project.id,
        "agents": len(config.agents_of(project)),
        "description": entry.description,
        "default_agent": agent.handle if agent and agent.key else None,
        "default_model": model.name if model else None,
        "global_models": entry.global_models,
        "default_hooks": entry.default_hooks,
        "default_observers": entry.default_observers,
        "default_slots": entry.default_slots,
        "budget": entry.budget,
        "budget_alert_at": entry.budget_alert_at,
        "message_limit": entry.message_limit,
        "markup": entry.markup,
        "folder": str(home.project(project.name)),
    }
