"""One agent's message to another."""

from dataclasses import replace

from pepe.protocol.errors import PepeError, ToolError, suggest
from pepe.protocol.events import Event, Hop, RunStarted, Tainted, Usage
from pepe.protocol.text import one_line
from pepe.supervisor.config.view import Agent
from pepe.supervisor.management.authority import acting
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.tools.tool import Output, ToolContext
from pepe.supervisor.turn.request import TurnRequest

LONGEST_CHAIN = 5
MOST_MESSAGES = 25


async def send_to_agent(ctx: ToolContext, to: str, message: str) -> Output:
    """Send a message to another agent and get its reply. It sees nothing else of this conversation."""
    from pepe.supervisor.turn.run import run_turn

    if not message.strip():
        raise ToolError("The message is empty.")
    sender, peer = route(ctx, to)
    request = TurnRequest(
        f"[Message from the agent {sender.name}]\n{message}",
        agent=peer.id,
        project=peer.project.id,
        person=ctx.person,
        source="agent",
        outside=ctx.taint.sources,
        relay=_onward(ctx, sender, peer),
        peer_usage=ctx.peer_usage,
    )
    read: list[str] = []

    def follow(event: Event) -> None:
        if isinstance(event, RunStarted):
            ctx.slots.caller.emit(Hop(peer.handle, event.run_id))
        elif isinstance(event, Tainted):
            read.append(event.source)
        elif isinstance(event, Usage):
            ctx.peer_usage(event)

    try:
        result = await run_turn(ctx.slots.services, request, follow)
    except BaseException as error:
        # A peer that was stopped may already have put what it read into shared/.
        for source in sorted(set(read) - {outside.source for outside in ctx.taint.sources}):
            ctx.taint.add(Outside(source))
        if not isinstance(error, PepeError):
            raise
        # An error can quote a provider, a hook or a harness, none of which has tainted the peer.
        return Output(f"{peer.name} failed: {error}", error=True, outside=Outside(f"agent {peer.handle}"))
    outsides = sorted(result.outside, key=lambda outside: outside.source)
    for outside in outsides:
        ctx.taint.add(outside)
    return Output(result.content or "[The reply is empty.]", outside=outsides[0] if outsides else None)


def route(ctx: ToolContext, to: str) -> tuple[Agent, Agent]:
    config = ctx.slots.services.file.current()
    sender = acting(ctx, config)
    peers, peer = config.routes(sender), config.find_agent(to, sender.project)
    if peer is not None and any(peer.id == other.id for other in peers):
        return sender, peer
    names = [other.name for other in peers]
    known = f"You can message: {', '.join(names) or 'nobody'}."
    raise ToolError(f"You have no route to {one_line(to, 80)!r}.{suggest(to, names)} {known}")


def _onward(ctx: ToolContext, sender: Agent, peer: Agent) -> Relay:
    hops = (*ctx.relay.senders, sender.id)
    if peer.id in hops:
        raise ToolError(f"{peer.name} is already in this chain of messages. Put what you have to say in your reply.")
    if len(hops) >= LONGEST_CHAIN:
        raise ToolError(f"A chain of messages ends at {LONGEST_CHAIN} agents, and you are the last. Answer as you can.")
    if next(ctx.relay.numbers) > MOST_MESSAGES:
        raise ToolError(f"This turn has led to {MOST_MESSAGES} messages between agents, the limit. Answer as you can.")
    return replace(ctx.relay, senders=hops)
