"""The dashboard's pages, through the installed `pepe serve`, with 100,000 traces stored."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from functools import partial

import httpx
from load.stage import staged

from pepe.protocol import events
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Agent
from pepe.supervisor.core import supervisor
from pepe.supervisor.dashboard.pages.traces import EVENTS_A_PAGE
from pepe.supervisor.dashboard.paging import SIZE
from pepe.supervisor.dashboard.sections import SECTIONS
from pepe.supervisor.graphs import library
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store import ledger
from pepe.supervisor.store.traces import Trace
from pepe.supervisor.tokens import logins

TRACES = 100_000
_AGENTS, _LONG, _NODES, _LOADS, _SECONDS_APART = 20, 10_000, 500, 7, 5
_TEXT = "A line of the kind that people and models write to each other. " * 3
_EVENTS = (
    events.RunStarted("", "", _TEXT),
    events.ToolCall("call", "read_file", '{"path": "notes.md"}'),
    events.ToolResult("call", "read_file", _TEXT, False, 1.0),
    events.Usage("main", 900, 80),
    events.Done(_TEXT, "answered"),
)


def measure(traces: int = TRACES) -> dict[str, float]:
    """Medians in milliseconds, by page."""
    agents = {f"agent{number}": {} for number in range(_AGENTS)} | {"quiet/rare": {}}
    with staged({"projects": {"default": {}, "quiet": {}}, "agents": agents}, {}, {}) as stage:
        address = f"http://127.0.0.1:{stage.port}"
        link, pages = asyncio.run(_fill(ConfigFile(Home.at(stage.home)), address, traces))
        with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
            client.post(link.path, data=dict(link.params))
            found = {name: _timed(client, *page) for name, page in pages.items()}
        if errors := stage.logged_errors():
            raise RuntimeError(f"The server logged an error: {errors[0]}")
        return found


def _timed(client: httpx.Client, path: str, holds: str) -> float:
    times = []
    for _ in range(_LOADS):
        began = time.perf_counter()
        response = client.get(path)
        times.append((time.perf_counter() - began) * 1000)
        if response.status_code != 200 or holds not in response.text:
            raise RuntimeError(f"{path} gave {response.status_code}, and should hold {holds!r}.")
    return statistics.median(times)


async def _fill(file: ConfigFile, address: str, traces: int) -> tuple[httpx.URL, dict[str, tuple[str, str]]]:
    """The oldest run alone has its project, agent, source and outcome. The newest is the long one."""
    async with supervisor(file) as services:
        config, began = file.current(), time.time() - traces * _SECONDS_APART
        rare, usual = config.agent("quiet/rare"), [config.agent(f"agent{number}") for number in range(_AGENTS)]
        for number in range(traces):
            # No run of the API is cancelled, so those two filters each match many and together none.
            common = usual[number % _AGENTS], *(("api", "ok"), ("cli", "cancelled"))[number % 2]
            agent, source, outcome = common if number else (rare, "watch", "error")
            run = agent.project.id, agent.id, agent.handle, source, None, _TEXT, began + number * _SECONDS_APART
            trace, count = Trace(_id(number), *run, 900.0, outcome), _LONG if number == traces - 1 else len(_EVENTS)
            await _store(services, trace, agent, count, wait=number % 1000 == 0)
        graph = await library.import_graph(services, {"name": "long", "entry": "n0", "nodes": [*_nodes()]}, owner=rare)
        link = httpx.URL(await logins.new_link(services.database, address))
    first, last, listing = _id(0), _id(traces - 1), "/dashboard/traces"
    return link, {
        "traces, first page": (listing, last),
        "traces, last page": (f"{listing}?page={-(-traces // SIZE)}", first),
        "traces of a busy project": (f"{listing}?project={usual[0].project.id}", last),
        "traces of a busy agent": (f"{listing}?agent={usual[(traces - 1) % _AGENTS].id}", last),
        "traces of a busy source": (f"{listing}?source=api", "USD"),
        "traces of a usual outcome": (f"{listing}?outcome=ok", "USD"),
        "the one trace of a project": (f"{listing}?project={rare.project.id}", first),
        "the one trace of an agent": (f"{listing}?agent={rare.id}", first),
        "the one trace of a source": (f"{listing}?source=watch", first),
        "the one trace of an outcome": (f"{listing}?outcome=error", first),
        "two wide filters that share no trace": (f"{listing}?source=api&outcome=cancelled", "No run matches"),
        "a busy project with a rare outcome": (f"{listing}?project={usual[0].project.id}&outcome=error", "No run"),
        "one trace": (f"{listing}/{first}", "read_file"),
        f"the end of a trace of {_LONG:,} events": (f"{listing}/{last}?page={_LONG // EVENTS_A_PAGE}", "read_file"),
        f"a graph of {_NODES} nodes": (f"/dashboard/graphs/{graph.stored.id}", f"n{_NODES - 1}"),
        **{section.title: (section.path, "<h1") for section in SECTIONS if section.path != listing},
    }


def _id(number: int) -> str:
    return f"{number:06}abcdef"


async def _store(services: Services, trace: Trace, agent: Agent, count: int, *, wait: bool) -> None:
    services.traces.begin(trace)
    for position in range(count):
        services.traces.add(trace.id, position + 1, position * 200.0, _EVENTS[position % len(_EVENTS)].to_json())
    call = "main", "light", "turn", trace.id, trace.source, None, 900, 0, 80, False, True, 10**6, 10**6
    entry = ledger.Entry(trace.id, int(trace.started_at * 1e6), trace.project_id, trace.agent_id, *call)
    services.database.submit(partial(ledger.insert, entry=entry, project=agent.project.name, agent=agent.handle))
    written = services.traces.finish(trace.id, 900.0, trace.outcome, None)
    if wait:
        await written


def _nodes() -> Iterator[dict[str, object]]:
    """A chain in which every third node can send the run back."""
    for number in range(_NODES):
        onward = f"n{number + 1}" if number + 1 < _NODES else "end"
        check = {"type": "verifier", "verdicts": {"pass": onward, "fail": f"n{number - 2}"}}
        yield {"id": f"n{number}", "prompt": _TEXT, **(check if number % 3 == 2 else {"type": "agent", "next": onward})}
