"""The work that every contestant does, and how it is measured. It needs nothing but the standard library.

A contestant is a program that calls `main`, which prints one line of JSON.
"""

import asyncio
import json
import os
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

INSTRUCTIONS = "You are a test agent."
CHUNKS = 20
ROUNDS = 5
CROWD_ROUNDS = 3
AT_ONCE = 100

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
    rounds = []
    for _ in range(ROUNDS + 1):
        began = cpu_seconds()
        for number in range(turns):
            await _checked(turn, number, 1, earlier)
        rounds.append((cpu_seconds() - began) * 1000 / turns / 2)
    return statistics.median(rounds[1:])


async def _turns_a_second(turn: Turn, turns: int) -> float:
    async def keep_going(who: int) -> None:
        for _ in range(turns):
            await _checked(turn, who, 2, 0)

    rounds = []
    for _ in range(CROWD_ROUNDS + 1):
        began = time.perf_counter()
        await asyncio.gather(*map(keep_going, range(AT_ONCE)))
        rounds.append(AT_ONCE * turns / (time.perf_counter() - began))
    return statistics.median(rounds[1:])


async def _measure(contestant: Contestant, url: str, kind: str, earlier: int, turns: int) -> object:
    async with contestant(url, history(earlier)) as turn:
        if kind == "once":
            return await _checked(turn, 1, 1, earlier)
        return await (_turns_a_second(turn, turns) if kind == "crowd" else _step_ms(turn, earlier, turns))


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
    """How many turns `main` will ask for, the warm-up included."""
    _, kind, _, turns = sys.argv[1:]
    return {"step": (ROUNDS + 1) * int(turns), "crowd": (CROWD_ROUNDS + 1) * AT_ONCE * int(turns), "once": 1}[kind]


def main(contestant: Contestant) -> None:
    """The arguments are the URL, `step`, `crowd` or `once`, the size of the history, and the turns in a round."""
    url, kind, earlier, turns = sys.argv[1:]
    print(json.dumps(asyncio.run(_measure(contestant, url, kind, int(earlier), int(turns)))))
