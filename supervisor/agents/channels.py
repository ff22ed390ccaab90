"""What becomes of channels when their agent or project is renamed or removed. Lists returned are warnings."""

from pepe.protocol.errors import UsageError
from pepe.supervisor.agents.references import rekey
from pepe.supervisor.config.file import Draft
from pepe.supervisor.config.view import Agent, Project, handle_of, split_handle


def follow_agent(draft: Draft, agent: Agent, name: str) -> None:
    config = draft.before
    for channel in (channel for channel in config.channels if channel.project is agent.project):
        if (found := config.agent_on(channel)) and found.id == agent.id:
            draft.channel(channel)["agent"] = name
        elif not found and split_handle(channel.entry.agent)[1].lower() == name.lower():
            raise UsageError(
                f"The channel {channel.handle} names the agent {name!r}, which does not exist, and the rename would "
                f"give that a meaning. Correct it first: `pepe channel set {channel.handle} --agent AGENT`."
            )


def lose_agent(draft: Draft, agent: Agent) -> list[str]:
    """They keep its id, which no later agent gets."""
    theirs = [channel for channel in draft.before.channels if draft.before.agent_on(channel) is agent]
    for channel in theirs:
        draft.channel(channel).update(agent=agent.id, enabled=False)
    return [
        f"The channel {channel.handle} has no agent now, and is disabled. To use it again: "
        f"pepe channel set {channel.handle} --agent AGENT && pepe channel enable {channel.handle}"
        for channel in theirs
    ]


def follow_project(draft: Draft, project: Project, new: str) -> list[str]:
    own = [channel for channel in draft.before.channels if channel.project is project]
    for channel in own:
        head, name = split_handle(channel.entry.agent, project.name)
        entry = draft.channel(channel)
        if draft.before.find_project(head) is project:
            entry["agent"] = name
    if own:
        rekey(draft.section("channels"), {channel.key: handle_of(new, channel.name) for channel in own})
    return [
        f"The webhook of {channel.name} has moved to /webhooks/{new}/{channel.provider}/{channel.name}. "
        "Change its URL at the platform."
        for channel in own
        if channel.provider != "telegram"
    ]


def lose_project(draft: Draft, project: Project, *, force: bool) -> list[str]:
    """Pruning deletes what is stored under a retired id."""
    if not (own := [channel for channel in draft.before.channels if channel.project is project]):
        return []
    listed = ", ".join(channel.name for channel in own)
    if not force:
        raise UsageError(f"Project {project.name} still has channels: {listed}. With --force they go too.")
    for channel in own:
        draft.channel(channel)
        del draft.raw["channels"][channel.key]
    draft.raw["retired_ids"] = [*(draft.raw.get("retired_ids") or ()), *(channel.id for channel in own)]
    return [f"Its channels went with it: {listed}."]
