"""Changes that are on the allowlist, and would still hand the caller what it was not given."""

from pepe.protocol.errors import ToolError
from pepe.supervisor.config.view import Agent, Config, split_handle
from pepe.supervisor.management.confinement import looser_in
from pepe.supervisor.permissions.gate import FREE, covers
from pepe.supervisor.tools.registry import listed_by


def require_no_gain(config: Config, caller: Agent, sender: Agent, peer: Agent) -> None:
    """A message can be passed on, so a route also opens every route that leads on from its end."""
    already = reached(config, caller).keys() - {peer.id}
    for other in reached(config, peer).values():
        if other.id in already or other.id == caller.id or config.may_manage(caller, other):
            continue
        if gain := edge(config, other, caller):
            who = peer.name if other.id == peer.id else f"{peer.name} can pass messages on to an agent that"
            raise ToolError(
                f"Sorry, {who} {gain}, so chat cannot open this route. "
                f"The operator can, with `pepe agent route {sender.handle} {peer.handle}`."
            )


def require_unmentioned(config: Config, caller: Agent, name: str) -> None:
    """A name that the operator wrote ahead of its agent carries a place that was meant for that agent."""
    project = caller.project
    if config.find_agent(name, project):
        return  # the name is taken, which the operation itself reports
    name = split_handle(name)[1]
    references = [project.entry.default_agent, config.document.default_agent if project is config.project() else None]
    references += [channel.entry.agent for channel in config.channels if channel.project is project]
    for agent in config.agents_of(project):
        references += agent.entry.can_message
        # The caller's own list is what lets it create an agent of that name.
        references += () if agent.id == caller.id else agent.entry.can_manage or ()
    if any(split_handle(reference)[1].lower() == name.lower() for reference in filter(None, references)):
        raise ToolError(
            f"The config already mentions {name!r} in a route, a can_manage, a channel or a default, so an agent of "
            "that name would get what was meant for another. Choose another name, or leave this to the operator."
        )


def reached(config: Config, start: Agent) -> dict[str, Agent]:
    found, pending = {start.id: start}, [start]
    while pending:
        for peer in config.routes(pending.pop()):
            if peer.id not in found:
                found[peer.id] = peer
                pending.append(peer)
    return found


def edge(config: Config, agent: Agent, caller: Agent) -> str | None:
    """What the agent may do and the caller may not, as a clause."""
    theirs, own = agent.entry, caller.entry
    unasked = {tool for tool in listed_by(agent) if tool not in FREE and covers(theirs.auto_approve, tool)}
    if not _covered(theirs.auto_approve, own.auto_approve) or not _covered(sorted(unasked), listed_by(caller)):
        return "has pre-approvals that you lack"
    if not _covered(theirs.trust_untrusted_content, own.trust_untrusted_content):
        return "is trusted with outside content where you are not"
    if not _manages_no_more(config, agent, caller):
        return "manages agents that you do not"
    if what := looser_in(config, agent, caller):
        return f"is not held by your {what}"
    return None


def _covered(theirs: bool | list[str], own: bool | list[str]) -> bool:
    names = ["*"] * theirs if isinstance(theirs, bool) else theirs
    return all(name in FREE or covers(own, name) for name in names)


def _manages_no_more(config: Config, agent: Agent, caller: Agent) -> bool:
    for reference in agent.entry.can_manage or ():
        if other := config.find_agent(reference, agent.project):
            if other.id != agent.id and not config.may_manage(caller, other):
                return False
        elif not {"*", reference}.intersection(caller.entry.can_manage or ()):
            return False
    return True
