"""Many streamed conversations, all open at once."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from load import processes
from load.client import Client, Unanswered, connected
from load.model import FILLER
from load.stage import Stage, staged

TURNS = 3
_PROMPT = "A line of the kind that people and models write to each other. " * 4


@dataclass
class Crowd:
    open_at_once: list[int] = field(default_factory=list)
    """For each round: the clients that had the start of their answer, while none had the end."""
    answered: int = 0
    errors: list[str] = field(default_factory=list)
    peak_mb: float = 0
    cpu_ms: float = 0
    """The server's, for one turn."""
    seconds: float = 0


def measure(conversations: int = 1000) -> Crowd:
    with staged({"agents": {"assistant": {}}}, {}, {}) as stage:
        return asyncio.run(_measure(stage, conversations))


async def _measure(stage: Stage, conversations: int) -> Crowd:
    crowd, began, cpu = Crowd(), time.perf_counter(), processes.cpu_seconds(stage.pid)
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(connected(stage.model_port))
        clients = [await stack.enter_async_context(connected(stage.port, stage.token)) for _ in range(conversations)]
        for number in range(TURNS):
            await _round(crowd, model, clients, number)
    crowd.seconds = time.perf_counter() - began
    crowd.cpu_ms = (processes.cpu_seconds(stage.pid) - cpu) * 1000 / (conversations * TURNS)
    crowd.peak_mb = processes.megabytes(stage.pid, "VmHWM")
    crowd.errors += stage.logged_errors()
    return crowd


async def _round(crowd: Crowd, model: Client, clients: list[Client], number: int) -> None:
    """The model holds each answer after its first word, until every client has that word or has failed."""
    streaming, heard_from, everyone = set[int](), set[int](), asyncio.Event()

    def heard(who: int) -> None:
        heard_from.add(who)
        if len(heard_from) == len(clients):
            everyone.set()

    async def turn(who: int, client: Client) -> None:
        def begun() -> None:
            streaming.add(who)
            heard(who)

        prompt = f"<<c{who}t{number} memory_search=tea hold>> {_PROMPT}"
        marks = " ".join(f"c{who}t{earlier}" for earlier in range(number + 1))
        try:
            answer = await client.turn("assistant", prompt, f"c{who}", begun)
            if answer != f"{marks}{FILLER}|Nothing in memory matches.":
                raise Unanswered(f"the answer was {answer!r}")
            crowd.answered += 1
        except Unanswered as error:
            crowd.errors.append(f"conversation {who}, turn {number}: {error}")
        finally:
            streaming.discard(who)
            heard(who)

    async with asyncio.TaskGroup() as turns:
        for who, client in enumerate(clients):
            turns.create_task(turn(who, client))
        await everyone.wait()
        crowd.open_at_once.append(len(streaming))
        await model.release()
