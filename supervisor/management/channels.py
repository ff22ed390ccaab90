"""The tool that manages channels. Its work is imported on need, since this loads at every start.

Credentials, addresses and who is let in are the operator's, so the tool answers with the command for those.
"""

import asyncio
import re
import shlex
from collections.abc import Mapping
from typing import Any

from pepe.protocol.errors import ToolError
from pepe.protocol.text import one_line
from pepe.supervisor.config.values import NAME, NAME_RULE
from pepe.supervisor.config.view import Agent, Channel, Config, handle_of
from pepe.supervisor.management.authority import acting, managed, needed, one_of
from pepe.supervisor.management.inspection import as_text
from pepe.supervisor.management.power import edge, reached
from pepe.supervisor.permissions.gate import FREE
from pepe.supervisor.tools.registry import listed_by
from pepe.supervisor.tools.tool import ToolContext

SHORTEST_HEARTBEAT_MINUTES = 5
_OPERATORS = {
    "allow": "allow {} ID",
    "disallow": "disallow {} ID",
    "set_trainers": "allow {} ID --approver",
    "open": "open {}",
    "close": "close {}",
}
_ACTIONS = ("list", "add", "set_agent", "set_heartbeat", "enable", "disable", "remove", *_OPERATORS)


async def manage_channel(
    ctx: ToolContext,
    action: str,
    name: str | None = None,
    agent: str | None = None,
    provider: str = "telegram",
    token_env: str | None = None,
    heartbeat_minutes: int | None = None,
    heartbeat_hours: list[int] | None = None,
) -> str:
    """Manage the chat channels of agents that you manage.

    Args:
        action: list, set_agent, set_heartbeat, enable, disable, remove; add, allow, open (give the operator's command).
        token_env: A variable's name, never a token.
        heartbeat_minutes: 0 is off.
        heartbeat_hours: Such as [8, 22].
    """
    from pepe.supervisor.channels import changes, foresight

    one_of(action, "action", _ACTIONS)
    services = ctx.slots.services
    config = services.file.current()
    if action == "list":
        return await asyncio.to_thread(_listing, ctx, config)
    name = needed(name, "name", action)
    if action == "add":
        raise ToolError(_how_to_add(managed(ctx, config, agent or None), provider, name, token_env))
    channel = _find(ctx, config, name)
    if action in _OPERATORS:
        command = _OPERATORS[action].format(channel.handle)
        raise ToolError(f"Sorry, only the operator decides who is answered and who approves: `pepe channel {command}`.")

    def guard(now: Config) -> None:
        found = _find(ctx, now, channel.id)
        if action == "set_agent":
            _require_no_gain(now, found, managed(ctx, now, fields["agent"]))
        if action == "enable" and found.entry.open and not found.entry.enabled:
            raise ToolError(f"Sorry, it is open to anyone. The operator can: `pepe channel enable {found.handle}`.")

    if action == "remove":
        await changes.remove(services, channel.id, guard=guard)
        return f"Removed the channel {channel.name}."
    fields: Mapping[str, Any] = {"enabled": action == "enable"}
    if action == "set_agent":
        fields = {"agent": managed(ctx, config, needed(agent, "agent", action)).id}
    elif action == "set_heartbeat":
        fields = _heartbeat(channel, heartbeat_minutes, heartbeat_hours)
    channel = await changes.update(services, channel.id, changes.Change(fields), guard=guard)
    idle = f" {foresight.NO_SERVER}" if channel.entry.enabled and not foresight.is_served(services) else ""
    return f"Done: {as_text(ctx, _view(channel))}{idle}"


def _theirs(ctx: ToolContext, config: Config) -> list[Channel]:
    caller = acting(ctx, config)
    own = ((one, config.agent_on(one)) for one in config.channels if one.project.id == caller.project.id)
    return [channel for channel, agent in own if agent and config.may_manage(caller, agent)]


def _find(ctx: ToolContext, config: Config, name: str) -> Channel:
    """The refusal is the same whether or not there is such a channel."""
    theirs = _theirs(ctx, config)
    if (found := config.find_channel(name, acting(ctx, config).project)) and found in theirs:
        return found
    raise ToolError(
        f"Sorry, you manage no channel {one_line(name, 80)!r}. You manage: "
        f"{', '.join(one.name for one in theirs) or 'none'}. The operator has `pepe channel` for any other."
    )


def _view(channel: Channel) -> dict[str, Any]:
    from pepe.supervisor.channels.describing import access

    shown = ("provider", "agent", "enabled", "heartbeat_minutes", "heartbeat_hours")
    return {"name": channel.name, **{key: getattr(channel.entry, key) for key in shown}, "answers": access(channel)}


def _listing(ctx: ToolContext, config: Config) -> str:
    """Without what strangers and platforms wrote, which would be outside content."""
    from pepe.supervisor.channels.describing import standing

    views = []
    for channel in _theirs(ctx, config):
        state = standing(ctx.slots.services, channel)
        counts = {"waiting": state.waiting, "queued": state.queued, "failed": state.failed}
        views.append({**_view(channel), **counts, "polling_fails": bool(state.polling_trouble)})
    return as_text(ctx, views) if views else "You manage no channel."


def _how_to_add(agent: Agent, provider: str, name: str, token_env: str | None) -> str:
    from pepe.supervisor.platforms.providers import BUILTIN

    if not NAME.fullmatch(name):
        raise ToolError(f"That cannot name a channel: {NAME_RULE}.")
    words = [one_of(provider, "provider", BUILTIN), handle_of(agent.project.name, name), "--agent", agent.handle]
    if token_env and not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,99}", token_env):
        raise ToolError(
            "token_env is the name of a variable. If that was a token, have it revoked: it is in this chat."
        )
    if token_env and provider == "telegram":
        words += ["--token", f"${{{token_env}}}"]
    return (
        "Sorry, a channel needs credentials, and chat cannot set those. Nothing was added. "
        f"The operator can do it with `pepe channel add {shlex.join(words)}`."
    )


def _heartbeat(channel: Channel, minutes: int | None, hours: list[int] | None) -> dict[str, Any]:
    if minutes is None and hours is None:
        raise ToolError("set_heartbeat needs 'heartbeat_minutes' or 'heartbeat_hours'.")
    if minutes and minutes < SHORTEST_HEARTBEAT_MINUTES:
        raise ToolError(
            f"From chat, heartbeat_minutes is 0 or at least {SHORTEST_HEARTBEAT_MINUTES}. "
            f"The operator can set less with `pepe channel set {channel.handle} --heartbeat-minutes N`."
        )
    given = {"heartbeat_minutes": minutes, "heartbeat_hours": hours}
    return {key: value or None for key, value in given.items() if value is not None}


def _require_no_gain(config: Config, channel: Channel, new: Agent) -> None:
    """The operator let its senders in to one agent. Those whom the new one can message count too."""
    old = config.agent(channel.entry.agent, channel.project.id)
    already = reached(config, old).keys() - {new.id}
    for other in (other for other in reached(config, new).values() if other.id not in already):
        more_tools = set(listed_by(other)) - FREE - set(listed_by(old))
        if more_tools or edge(config, other, old):
            raise ToolError(
                f"Sorry, {new.name} can do more than {old.name}, so chat cannot hand it this channel's senders. "
                f"The operator can, with `pepe channel set {channel.handle} --agent {new.name}`."
            )
