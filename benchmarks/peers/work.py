"""The work that every contestant does, and how it is measured. It needs nothing but the standard library.

A contestant is a program that calls `main`, which prints `null` once it is ready. For each line that it is then
sent, it does a round and prints its figure.
"""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

INSTRUCTIONS = "You are a test agent."
CHUNKS = 20

History = list[dict[str, str]]
Turn = Callable[[str], Awaitable[str]]
"""Takes a prompt, streams, and returns the streamed text."""
Contestant = Callable[[str, History], AbstractAsyncContextManager[Turn]]
"""Takes the model's base URL, and the history that each turn begins with."""


def add(a: int, b: int) -> str:
    """Add two numbers."""
    return str(a + b)


async def add_in_process(a: int, b: int) -> str:
    """Add two numbers."""
    return add(a, b)


# A coroutine spares the peers a thread for each call.
add_in_process.__name__ = "add"


def prompt(number: int, calls: int) -> str:
    return f"Add to {number}, {calls} times."


def answer(total: object, earlier: int) -> list[str]:
    """In chunks. It shows that the tool ran each time, and that the whole history came."""
    return [f"{total}", f" after {earlier}", *(f" word{at}" for at in range(CHUNKS - 2))]


def history(size: int) -> History:
    line = "A line of the kind that people and models write to each other. " * 3
    return [{"role": ("user", "assistant")[at % 2], "content": f"{at}: {line}"} for at in range(size)]


def cpu_seconds(pid: int | str = "self") -> float:
    """Of a process and all its living descendants, and all their threads."""
    total = time.process_time() if pid == "self" else 0.0
    for task in os.listdir(f"/proc/{pid}/task"):
        if pid != "self":
            with open(f"/proc/{pid}/task/{task}/schedstat") as file:
                total += int(file.read().split()[0]) / 1e9
        with open(f"/proc/{pid}/task/{task}/children") as file:
            total += sum(cpu_seconds(int(child)) for child in file.read().split())
    return total


async def _checked(turn: Turn, number: int, calls: int, earlier: int) -> None:
    if (got := await turn(prompt(number, calls))) != "".join(answer(number + calls, earlier)):
        raise SystemExit(f"A wrong answer: {got!r}")


async def _step_ms(turn: Turn, earlier: int, turns: int) -> float:
    await _checked(turn, 0, 1, earlier)
    began = cpu_seconds()
    for number in range(turns):
        await _checked(turn, number, 1, earlier)
    return (cpu_seconds() - began) * 1000 / turns / 2


async def _turns_a_second(turn: Turn, earlier: int, turns: int) -> float:
    for _ in range(2):
        began = time.perf_counter()
        await asyncio.gather(*(_checked(turn, number, 2, earlier) for number in range(turns)))
    return turns / (time.perf_counter() - began)


async def _measure(contestant: Contestant, url: str, kind: str, earlier: int, turns: int, rounds: int) -> None:
    """A round starts with work that is not measured, since caches and connections have gone cold meanwhile."""
    async with contestant(url, history(earlier)) as turn:
        if kind == "once":
            await _checked(turn, 1, 1, earlier)
        print("null", flush=True)
        for _ in range(rounds):
            if not await asyncio.to_thread(sys.stdin.readline):
                return
            print(await (_turns_a_second if kind == "crowd" else _step_ms)(turn, earlier, turns), flush=True)
        if rounds:  # its exit must not fall into another's round
            await asyncio.to_thread(sys.stdin.readline)


async def median_ms(call: Callable[[], Awaitable[str]], count: int) -> float:
    """Of calls that add 1 and 2."""
    times = []
    for _ in range(count):
        began = time.perf_counter()
        if (got := await call()) != "3":
            raise SystemExit(f"A wrong result: {got!r}")
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


def planned_turns() -> int:
    """How many turns `main` will ask for, the warm-ups included."""
    kind, (turns, rounds) = sys.argv[2], map(int, sys.argv[4:])
    return {"step": rounds * (turns + 1), "crowd": rounds * turns * 2, "once": 1}[kind]


def main(contestant: Contestant) -> None:
    """Arguments: the URL, `step`, `crowd` or `once`, the history's size, the turns in a round, and the rounds."""
    url, kind, *sizes = sys.argv[1:]
    asyncio.run(_measure(contestant, url, kind, *map(int, sizes)))
