"""The one function through which every surface starts a turn."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.events import Done, Emit, Error, ignore
from pepe.protocol.messages import Message, text_of
from pepe.protocol.slots import MODEL_SELECT
from pepe.protocol.text import well_formed
from pepe.protocol.tools import is_listed
from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.slots import memory
from pepe.supervisor.slots.exchanges import prompt_length
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import listed_by
from pepe.supervisor.turn.attempts import Attempts
from pepe.supervisor.turn.foreign import heard
from pepe.supervisor.turn.prompt import system_prompt
from pepe.supervisor.turn.request import EmptyPrompt, Stop, TurnRequest, TurnResult
from pepe.supervisor.turn.state import Turn, begin, caller_for, occupancy
from pepe.supervisor.turn.trace import Recorder
from pepe.supervisor.turn.triage import triage

Outcome = tuple[str, Stop, list[Message]]


async def run_turn(services: Services, request: TurnRequest, on_event: Emit = ignore) -> TurnResult:
    """Events end with `done` or `error`. Cancelling the task stops the model, workers and commands."""
    return await _recorded(services, request, on_event, _run)


async def run_compaction(services: Services, request: TurnRequest, focus: str, on_event: Emit) -> None:
    """Compact the history now. Like a turn, that is traced, and is refused past a budget."""

    async def compact(turn: Turn) -> Outcome:
        context = await _so_far(turn)
        await turn.compact(context, focus and await turn.hooks.text("inbound", well_formed(focus)))
        return "", Stop.ANSWERED, context

    await _recorded(services, dataclasses.replace(request, prompt=f"/compact {focus}".strip()), on_event, compact)


async def run_with(
    services: Services,
    request: TurnRequest,
    work: Callable[[Turn], Awaitable[str]],
    on_event: Emit = ignore,
    *,
    needs_model: bool,
) -> TurnResult:
    """A run in which `work` takes the steps, with a turn's gate, hooks, model path and trace. Its prompt is a title."""

    async def outcome(turn: Turn) -> Outcome:
        return await work(turn), Stop.ANSWERED, []

    return await _recorded(services, request, on_event, outcome, needs_model=needs_model)


async def _recorded(
    services: Services,
    request: TurnRequest,
    on_event: Emit,
    work: Callable[[Turn], Awaitable[Outcome]],
    *,
    needs_model: bool = True,
) -> TurnResult:
    request = dataclasses.replace(request, prompt=well_formed(request.prompt))
    config = services.file.current()
    agent = config.agent(request.agent, request.project)
    if not (request.prompt.strip() or request.images):
        raise EmptyPrompt
    check_options(config, agent, request)
    request.session.bind(agent)
    services.secrets.learn_from(config)
    caller = caller_for(config, agent, request, on_event)
    recorder = Recorder(services, caller, request)
    try:
        slots = await occupancy(services, dataclasses.replace(caller, emit=recorder.emit), request)
        slots.warm()
        turn = await begin(slots, request)
        if needs_model:
            await _admit(turn)
        content, stop, messages = await work(turn)
        await request.keeper.stored()
    except asyncio.CancelledError:
        await recorder.finish(Error("The turn was cancelled.", cancelled=True))
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, PepeError) else f"Internal error: {error!r}"
        if request.from_customer:
            services.accounts.take_back(caller.run_id)
        await recorder.finish(Error(reason))
        if isinstance(error, PepeError):
            error.args = (services.secrets.mask(reason),)
        raise
    await recorder.finish(Done(content, stop))
    said = messages[prompt_length(messages) :]
    return TurnResult(recorder.run_id, content, stop, said, turn.toolbox.taint.sources, turn.truncated)


def check_options(config: Config, agent: Agent, request: TurnRequest) -> None:
    if request.model:
        config.connection(request.model, agent.project)
    tools = listed_by(agent)
    if stray := [name for name in request.allow if not is_listed(name, tools)]:
        raise UsageError(f"{agent.handle} has no tool {stray[0]!r} to allow. It has: {', '.join(tools) or 'none'}.")


async def _admit(turn: Turn) -> None:
    """What must hold before any model is asked, and before a harness starts."""
    caller = turn.slots.caller
    if (chain := turn.fixed_chain()) or not turn.slots.choice(MODEL_SELECT).plugin:
        turn.path.check(
            chain or [caller.config.connection(name, caller.agent.project) for name in caller.info["models"]]
        )
    if (goal := turn.request.session.goal) and goal.judge:
        turn.path.check([caller.config.connection(goal.judge, caller.agent.project)])
    await turn.slots.services.accounts.admit(
        caller.config, caller.agent, from_customer=turn.request.from_customer, run_id=caller.run_id
    )


async def _so_far(turn: Turn) -> list[Message]:
    """The system prompt and the history, which a hook that was enabled meanwhile has now seen."""
    prompt = await system_prompt(turn)
    history = await (heard(turn) if turn.request.foreign_history else turn.path.cleaned(turn.request.history))
    if redacting := turn.hooks.redacting.enabled:
        turn.request.keeper.replace(history, ", ".join(redacting))
    return [{"role": "system", "content": prompt}, *history]


async def _run(turn: Turn) -> Outcome:
    slots, request = turn.slots, turn.request
    memory.index_if_changed(slots)
    messages = await _so_far(turn)
    if not request.again:
        messages.append(await turn.hear(request.said))
        await triage(turn, text_of(messages[-1]))
    attempts = Attempts(turn, messages)
    content, stop = await attempts.make()
    if request.session.goal and request.session.goal.active:
        content, stop = await slots.services.pursue(attempts, content, stop)
    return content, stop, attempts.messages
