"""The free tools that show an agent its own project, and nothing of any other."""

import json
from typing import Any

from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.management.authority import acting, managed_by
from pepe.supervisor.management.settings import values
from pepe.supervisor.plugins.enabling import hooks_of, observers_of
from pepe.supervisor.tools.registry import listed_by
from pepe.supervisor.tools.tool import ToolContext

FLAGS = ("micro_compaction", "capability_nudge", "skill_learning")


def config_get(ctx: ToolContext) -> str:
    """Show your project's settings, model connections and agents, without secrets."""
    config = ctx.slots.services.file.current()
    caller = acting(ctx, config)
    project = caller.project
    # Built from named fields only: a key added to the config later stays out until it is added here.
    view = {
        "project": project.name,
        **values(config, project),
        "models": {item.name: item.info["model"] for item in config.visible_connections(project)},
        "agents": {agent.name: agent.entry.description for agent in config.agents_of(project)},
        "you": described(config, caller),
    }
    return as_text(ctx, view)


async def doctor(ctx: ToolContext, live: bool = False) -> str:
    """Check your project's models, agents and plugins for faults.

    Args:
        live: Also reach your model's provider and your sandbox. It costs nothing.
    """
    from pepe.supervisor.management.checkup import examine_project

    services = ctx.slots.services
    config = services.file.current()
    found = await examine_project(services, config, acting(ctx, config), live=live)
    lines = [*(f"{level}: {text}" for level, text in found), "`pepe doctor` gives the operator causes and remedies."]
    return services.secrets.mask("\n".join(lines))


def described(config: Config, agent: Agent) -> dict[str, Any]:
    entry, sandbox = agent.entry, config.sandbox(Scope.of(agent))
    shown = ("description", "model", "auto_approve", "trust_untrusted_content", "fetch_hosts", *FLAGS)
    return {
        "name": agent.name,
        **{key: getattr(entry, key) for key in shown},
        "tools": listed_by(agent),
        "can_message": [peer.name for peer in config.routes(agent)],
        "manages": [other.name for other in managed_by(config, agent)],
        "hooks": hooks_of(agent),
        "observers": observers_of(agent),
        "sandbox": {"backend": sandbox.backend, "network": bool(sandbox.network)},
    }


def as_text(ctx: ToolContext, value: Any) -> str:
    return ctx.slots.services.secrets.mask(json.dumps(value, ensure_ascii=False))
