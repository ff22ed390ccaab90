"""Tasks in parallel, each a fresh turn that can read and cannot act."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.events import Emit, Event, Hop, RunStarted, Tainted, Usage, ignore
from pepe.protocol.text import one_line
from pepe.supervisor.config.view import Agent
from pepe.supervisor.permissions.gate import READ_ONLY
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.request import Stop, TurnRequest, TurnResult
from pepe.supervisor.turn.run import run_turn

MOST_TASKS = 8
SECONDS = 180
TOOLS = READ_ONLY - {"ask_user", "delegate"}
DELEGATION = Outside("delegation")
_INSTRUCTIONS = (
    "This task was delegated to you. You can read but not act, and there is nobody to ask. "
    "Your final reply is all that is passed on, so make it complete."
)
_CUT_SHORT = {Stop.MAX_ITERATIONS: "it ran out of steps", Stop.REPEATING: "it was stopped for repeating a call"}


@dataclass(frozen=True)
class Answer:
    """It has an `error` or a `text`. `run_id` is None if no turn began. `outside` is what taints its reader."""

    task: str
    text: str
    error: str | None
    run_id: str | None
    outside: frozenset[Outside]


async def delegate(
    services: Services,
    agent: Agent,
    tasks: Sequence[str],
    *,
    outside: Collection[Outside] = (),
    relay: Relay | None = None,
    folder: Path | None = None,
    context_files: bool = True,
    model: str | None = None,
    emit: Emit = ignore,
    on_usage: Emit = ignore,
) -> list[Answer]:
    """An answer for each task, in their order, from workers of `agent`. The caller checks that it may name that agent.

    `emit` is given a `hop` for each worker, and `on_usage` their `usage` events. Cancelling stops them all.
    """
    check(tasks)
    request = TurnRequest(
        "",
        agent=agent.id,
        project=agent.project.id,
        instructions=_INSTRUCTIONS,
        model=model,
        folder=folder,
        context_files=context_files,
        only_tools=TOOLS,
        builtin_loop=True,
        source="delegate",
        outside=outside,
        relay=relay or Relay(),
    )
    async with asyncio.TaskGroup() as group:
        running = [
            group.create_task(_work(services, replace(request, prompt=task, session=SessionState()), emit, on_usage))
            for task in tasks
        ]
    return [worker.result() for worker in running]


def check(tasks: Sequence[str]) -> None:
    if not 1 <= len(tasks) <= MOST_TASKS:
        raise UsageError(f"Delegation takes 1 to {MOST_TASKS} tasks at a time, not {len(tasks)}. None was started.")
    if empty := [number for number, task in enumerate(tasks, 1) if not task.strip()]:
        raise UsageError(f"Task {empty[0]} is empty. None was started.")


def combined(answers: Sequence[Answer]) -> str:
    """One text, with each answer under its task."""
    return "\n\n".join(
        f"## Task {number}: {one_line(answer.task, 120)}\n"
        + (f"[Failed: {answer.error}]" if answer.error else answer.text or "[The reply is empty.]")
        for number, answer in enumerate(answers, 1)
    )


async def _work(services: Services, request: TurnRequest, emit: Emit, on_usage: Emit) -> Answer:
    run_id, read = None, {DELEGATION}

    def follow(event: Event) -> None:
        nonlocal run_id
        if isinstance(event, RunStarted):
            run_id = event.run_id
            emit(Hop(event.agent, run_id))
        elif isinstance(event, Tainted):
            read.add(Outside(event.source))
        elif isinstance(event, Usage):
            on_usage(event)

    try:
        async with asyncio.timeout(SECONDS):
            result = await run_turn(services, request, follow)
    except TimeoutError:
        error = f"It was stopped at its limit of {SECONDS} s."
    except PepeError as failure:
        error = str(failure)
    except Exception as failure:
        # A fault of our own must not cost the other answers. Its text could be anyone's, so only its type.
        asyncio.get_running_loop().call_exception_handler({"message": "A delegated task failed", "exception": failure})
        error = f"It met an internal error ({type(failure).__name__})."
    else:
        return Answer(request.prompt, _said(result), None, run_id, result.outside | {DELEGATION})
    return Answer(request.prompt, "", error, run_id, frozenset(read))


def _said(result: TurnResult) -> str:
    """Its reader sees nothing else of the turn, and must not take part of an answer for the whole."""
    cause = "its reply reached the model's limit of tokens" if result.truncated else _CUT_SHORT.get(result.stop)
    return f"{result.content}\n[This may be incomplete: {cause}.]".lstrip("\n") if cause else result.content
