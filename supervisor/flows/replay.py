"""Replaying a flow: its calls one by one through the gate, with no model."""

import json
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from pepe.protocol.errors import PepeError
from pepe.protocol.events import Emit, Event, ToolDenied, ignore
from pepe.protocol.limits import MIB
from pepe.protocol.text import clip
from pepe.supervisor.flows.fitness import why_unfit
from pepe.supervisor.flows.library import owner
from pepe.supervisor.models.reply import Call
from pepe.supervisor.permissions.person import Person
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.flows import Flow
from pepe.supervisor.turn.request import TurnRequest, TurnResult
from pepe.supervisor.turn.run import run_with
from pepe.supervisor.turn.state import Turn

_QUOTED_FAILURE = 2000
_WHOLE_OUTPUT = MIB


class FlowFailed(PepeError):
    """A step failed or was denied, and those after it did not run."""


async def run(
    services: Services,
    flow: Flow,
    *,
    person: Person | None = None,
    allow: Collection[str] = (),
    outside: Collection[Outside] = (),
    relay: Relay | None = None,
    source: str = "flow",
    emit: Emit = ignore,
    folder: Path | None = None,
    network: bool = False,
) -> TurnResult:
    """The result's content is the last step's output. Raises FlowFailed at the first step that fails.

    `outside` is what had been read by the run that asked for this replay.
    """
    if (agent := owner(services.file.current(), flow)) is None:
        raise FlowFailed(f"The agent of the flow {flow.name} has been removed.")
    request = TurnRequest(
        f"flow {flow.name}",
        agent.id,
        agent.project.id,
        folder=folder,
        network=network,
        allow=allow,
        person=person,
        source=source,
        outside=outside,
        relay=relay or Relay(allow_with=f"pepe flow run {agent.handle} {flow.name} --allow"),
    )
    denied: set[str] = set()

    def follow(event: Event) -> None:
        if isinstance(event, ToolDenied):
            denied.add(event.id)
        emit(event)

    return await run_with(
        services, request, lambda turn: _steps(turn, flow, denied.__contains__), follow, needs_model=False
    )


async def _steps(turn: Turn, flow: Flow, was_denied: Callable[[str], bool]) -> str:
    caller, output = turn.slots.caller, ""
    for number, step in enumerate(flow.steps, 1):
        if cause := why_unfit(caller.config, caller.agent, turn.toolbox.tools, step):
            raise FlowFailed(f"The flow {flow.name} did not start: {step.tool}, its step {number}, {cause}.")
    # No model wrote these arguments, so nothing in them is a token to be filled from an earlier result.
    # Nor does one read the results, so they are not cut to fit a context.
    turn.toolbox = replace(turn.toolbox, whole=_WHOLE_OUTPUT, restore=lambda tool, arguments: arguments)
    for number, step in enumerate(flow.steps, 1):
        call = Call(f"step_{number}", step.tool, json.dumps(step.arguments, ensure_ascii=False))
        # They were fixed before this run read anything, so what it reads cannot steer them.
        (result,) = await turn.run_tools([call], written_under=frozenset(turn.request.outside))
        output = turn.slots.services.secrets.mask(result.output)
        if result.error:
            how = "was denied" if was_denied(call.id) else "failed"
            where = f"The flow {flow.name} stopped at step {number} of {len(flow.steps)} ({step.tool}), which {how}"
            online = f"`pepe flow run {caller.agent.handle} {flow.name} --network`"
            cause = clip(output.removeprefix("Error: "), _QUOTED_FAILURE).replace("`pepe run --network`", online)
            raise FlowFailed(f"{where}: {cause}")
    return output
