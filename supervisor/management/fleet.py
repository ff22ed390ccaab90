"""The tools that shape agents. Their work is imported on need, since this loads at every start."""

import asyncio

from pepe.supervisor.config.view import Config
from pepe.supervisor.management.authority import acting, managed, managed_by, needed, one_of
from pepe.supervisor.tools.tool import ToolContext


async def manage_agent(
    ctx: ToolContext, action: str, target: str | None = None, value: str | None = None, flag: str | None = None
) -> str:
    """Inspect, create or change the agents that you manage. Confirm the plan with the user before changing any.

    Args:
        action: list, get, create, set_persona, set_model, set_flag, add_tool, remove_tool or remember.
        target: The agent's name.
        value: The persona (also for create), model connection, tool, fact to remember, or on or off.
        flag: For set_flag: micro_compaction, capability_nudge or skill_learning.
    """
    from pepe.supervisor.management import shaping

    one_of(action, "action", ("list", "get", "create", "set_flag", *shaping.CHANGES))
    config = ctx.slots.services.file.current()
    if action == "list":
        found = managed_by(config, acting(ctx, config))
        lines = (f"{agent.name}: {agent.entry.description}".removesuffix(": ") for agent in found)
        return "\n".join(lines) or "You manage no agent."
    if action == "create":
        return await shaping.create(ctx, needed(target, "target", action), value or "")
    agent = managed(ctx, config, needed(target, "target", action))
    if action == "get":
        return await shaping.get(ctx, config, agent)
    if action == "set_flag":
        return await shaping.set_flag(ctx, agent, needed(flag, "flag", action), needed(value, "value", action))
    return await shaping.CHANGES[action](ctx, agent, needed(value, "value", action))


async def enable_tool(ctx: ToolContext, name: str) -> str:
    """Give yourself a builtin tool or one of an installed plugin. You have it from the next message."""
    from pepe.supervisor.management import shaping

    return await shaping.add_tool(ctx, managed(ctx, ctx.slots.services.file.current()), name.strip())


async def rename_agent(ctx: ToolContext, new_name: str) -> str:
    """Change your own name. Your workspace moves with it."""
    from pepe.supervisor import agents
    from pepe.supervisor.management.power import require_unmentioned

    def guard(config: Config) -> None:
        require_unmentioned(config, managed(ctx, config), new_name)

    file, caller = ctx.slots.services.file, ctx.slots.caller.agent
    done = await asyncio.to_thread(
        agents.rename_agent, file, caller.id, new_name, project=caller.project.id, guard=guard
    )
    return f"You are {done.new} from the next message. Your workspace has moved with you."


async def set_route(ctx: ToolContext, to: str, from_: str | None = None, action: str = "allow") -> str:
    """Let one agent message another, one way only, or take that away.

    Args:
        from_: The sender, which you must manage. By default, you.
        action: allow or deny.
    """
    from pepe.supervisor import agents
    from pepe.supervisor.config.names import peer
    from pepe.supervisor.management.power import require_no_gain
    from pepe.supervisor.tools.registry import listed_by

    file, remove = ctx.slots.services.file, one_of(action, "action", ("allow", "deny")) == "deny"
    sender = managed(ctx, file.current(), from_ or None)

    def guard(config: Config) -> None:
        now = managed(ctx, config, sender.id)
        if not remove:
            require_no_gain(config, acting(ctx, config), now, peer(config, to, now.project))

    sender = await asyncio.to_thread(
        agents.set_route, file, sender.id, to, remove=remove, project=sender.project.id, guard=guard
    )
    if not remove and "send_to_agent" not in listed_by(sender):
        return f"{sender.name} has a route to {to}, but cannot use it until it is given the tool send_to_agent."
    return f"{sender.name} can {'no longer' if remove else 'now'} message {to}."
