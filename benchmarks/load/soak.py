"""Turn after turn while workers are killed and plugin calls hang, and whether the server grows."""

import asyncio
import random
import statistics
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from load import processes
from load.client import Client, Unanswered, connected
from load.model import FILLER
from load.stage import Stage, staged

_TIMEOUT_MS = 250
_HANG_EVERY = 10
_KILL_EVERY = 20
_SESSION_TURNS = 4
_CLIENTS_A_PROJECT = 2
_SETTLE_SECONDS = 10
# Each plugin keeps its own count of the calls that reach it, and a worker leaves a note before it hangs.
_WORK = """
import os, time
def work(query):
    with open("calls", "a") as calls:
        calls.write("h" if query.startswith("hang") else ".")
    if query.startswith("hang"):
        open(f"{os.getpid()}.hanging", "w").close()
        time.sleep(3600)
    return f"found:{query}:"
"""
_SLOT = """
slot = "memory"
def search(agent_name, query, opts):
    return [{"file": "MEMORY.md", "entry": work(query)}]
"""
_TOOL = '''
def look_up(query: str) -> str:
    """Look something up."""
    return work(query)
tools = [look_up]
'''
PLUGINS = {"soak_slot": _WORK + _SLOT, "soak_tool": _WORK + _TOOL}
# By plugin: the tool that reaches it, and what the model is told when it fails.
_CALLS = {"soak_slot": ("memory_search", "Nothing in memory matches."), "soak_tool": ("look_up", "look_up failed (")}


@dataclass(frozen=True)
class Plan:
    """The server is sampled after each round. `slack` is the growth that still counts as flat."""

    projects: int
    rounds: int
    warm_up: int
    turns_a_client: int
    slack: Mapping[str, float]

    @property
    def clients(self) -> int:
        return self.projects * _CLIENTS_A_PROJECT

    @property
    def turns(self) -> int:
        return self.clients * self.rounds * self.turns_a_client


FULL = Plan(10, 25, 5, 20, {"memory": 5, "descriptors": 4, "threads": 1, "processes": 1})
SHORT = Plan(3, 7, 1, 4, {"memory": 8, "descriptors": 6, "threads": 3, "processes": 1})


@dataclass
class Soak:
    plan: Plan
    answered: int = 0
    errors: list[str] = field(default_factory=list)
    kills: int = 0
    reached: Counter[str] = field(default_factory=Counter)
    hung: Counter[str] = field(default_factory=Counter)
    served: Counter[str] = field(default_factory=Counter)
    """By plugin, like the two above: the calls whose answer came back to the client."""
    most_workers: int = 0
    samples: list[dict[str, float]] = field(default_factory=list)
    cpu_ms: float = 0
    seconds: float = 0

    def ends(self, what: str) -> tuple[float, float]:
        """The medians of the first and the last third of the samples after the warm-up."""
        values = [sample[what] for sample in self.samples[self.plan.warm_up :]]
        third = len(values) // 3
        return statistics.median(values[:third]), statistics.median(values[-third:])

    @property
    def growing(self) -> list[str]:
        return [what for what, slack in self.plan.slack.items() if self.ends(what)[1] - self.ends(what)[0] > slack]


def measure(plan: Plan = FULL, env: Mapping[str, str] | None = None) -> Soak:
    """`env` is added to the server's environment."""
    agent = {"tools": ["memory_search", "look_up"], "auto_approve": ["look_up"]}
    config: dict[str, Any] = {
        "projects": {f"p{number}": {} for number in range(plan.projects)},
        "agents": {f"p{number}/assistant": agent for number in range(plan.projects)},
        "slots": {"memory": "soak_slot"},
        "slot_timeouts_ms": {"memory": _TIMEOUT_MS},
        "tool_timeouts_ms": {"look_up": _TIMEOUT_MS},
    }
    with staged(config, PLUGINS, env or {}) as stage:
        soak = asyncio.run(_Run(stage, plan).measure())
        for plugin in PLUGINS:
            calls = "".join(path.read_text() for path in stage.home.glob(f"**/{plugin}/*/calls"))
            soak.reached[plugin], soak.hung[plugin] = len(calls), calls.count("h")
        soak.errors += stage.logged_errors()
        return soak


class _Run:
    def __init__(self, stage: Stage, plan: Plan) -> None:
        self._stage, self._plan, self._soak = stage, plan, Soak(plan)
        self._random = random.Random(0)

    async def measure(self) -> Soak:
        soak, plan, pid = self._soak, self._plan, self._stage.pid
        began, cpu = time.perf_counter(), processes.cpu_seconds(pid)
        for number in range(plan.rounds):
            turns = range(number * plan.turns_a_client, (number + 1) * plan.turns_a_client)
            await asyncio.gather(*(self._talk(who, turns) for who in range(plan.clients)))
            soak.samples.append(await self._sample())
        soak.seconds, soak.cpu_ms = time.perf_counter() - began, (processes.cpu_seconds(pid) - cpu) * 1000 / plan.turns
        return soak

    async def _talk(self, who: int, turns: range) -> None:
        async with connected(self._stage.port, self._stage.token) as client:
            for number in turns:
                try:
                    await self._turn(client, who, number)
                    self._soak.answered += 1
                except Unanswered as error:
                    self._soak.errors.append(f"client {who}, turn {number}: {error}")
                if self._random.randrange(_KILL_EVERY) == 0 and (workers := self._workers()):
                    self._soak.kills += processes.kill_child(*self._random.choice(workers))

    async def _turn(self, client: Client, who: int, number: int) -> None:
        """Of a project's two clients, one is stateless, and the other starts a new session every few turns."""
        first = number - number % _SESSION_TURNS if who % 2 else number
        marks = [f"c{who}t{earlier}" for earlier in range(first, number + 1)]
        # Spread out, since three failures in a row would open the breaker and spare the server the plugin.
        hangs = [(number + 5 * who + who // 2 + 3 * at) % _HANG_EVERY == 0 for at in range(len(_CALLS))]
        queries = [f"hang-{marks[-1]}" if hang else marks[-1] for hang in hangs]
        orders = " ".join(f"{tool}={query}" for (tool, _), query in zip(_CALLS.values(), queries, strict=True))
        agent = f"p{who // _CLIENTS_A_PROJECT}/assistant"
        answer = await client.turn(agent, f"<<{marks[-1]} {orders}>>", marks[0] if who % 2 else None)
        said, *results = answer.split("|")
        if said != " ".join(marks) + FILLER or len(results) != len(_CALLS):
            raise Unanswered(f"the answer was {answer!r}")
        for (plugin, (_, failed)), query, result in zip(_CALLS.items(), queries, results, strict=True):
            if f"found:{query}:" in result:
                self._soak.served[plugin] += 1
            elif failed not in result:
                raise Unanswered(f"{plugin} gave {result!r}")

    def _workers(self) -> list[tuple[int, int]]:
        """Each after its parent, this server's launcher."""
        return [(parent, pid) for parent in processes.children(self._stage.pid) for pid in processes.children(parent)]

    async def _sample(self) -> dict[str, float]:
        """How many workers are up is chance, so the server is measured without those that it still listens to.

        A worker that it has lost track of stays in the count: one that was left hanging, or was never reaped.
        """
        pid, deadline = self._stage.pid, time.monotonic() + _SETTLE_SECONDS
        self._soak.most_workers = max(self._soak.most_workers, len(self._workers()))
        hanging = {int(note.stem) for note in self._stage.home.glob("**/*.hanging")}
        previous: dict[str, float] = {}
        while True:
            killed = [processes.kill_child(*worker) for worker in self._workers() if worker[1] not in hanging]
            await asyncio.sleep(0.05)
            family = processes.family(pid)
            counts: dict[str, float] = {
                "descriptors": sum(map(processes.descriptors, family)),
                "threads": sum(processes.status(member, "Threads") for member in family),
                "processes": len(family),
            }
            if (counts == previous and not any(killed)) or time.monotonic() > deadline:
                return {**counts, "memory": processes.megabytes(pid)}
            previous = counts
