"""CPU time at a usual size and at ten times it. What costs much more than ten times as much grows too fast."""

import asyncio
import itertools
import json
import resource
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import cold_run

from pepe.cli.console.drawing.transcript import Transcript
from pepe.protocol.events import Assistant, AssistantDelta, ToolCall, ToolResult, ignore
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.core import supervisor
from pepe.supervisor.dashboard.pages.chat_draft import Draft
from pepe.supervisor.dashboard.rendering import markdown
from pepe.supervisor.demo.scripted_model import Body, Raw, ScriptedModel, Step, call, chunk, sse
from pepe.supervisor.exports.masking import Mask
from pepe.supervisor.sessions.journal import Journal
from pepe.supervisor.sessions.stored import session_of
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.conversation import Conversation, open_session
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn

Work = Callable[[], Awaitable[object]]

SAME, TENFOLD = 1.5, 15.0
"""The ratios to stay under, for work that stays the same and for work that is ten times as much."""
_LINE = "A line of the kind that people and models write to each other, with **a point** and a `name`. "
_PARAGRAPHS = f"{_LINE * 4}\n\n- {_LINE}\n- {_LINE}\n\n```\nprint(1 + 1)\n```\n\n"
_PIECE, _PIECES_A_LOOK = 50, 50
_REDACTING = {"hooks": ["pii_redact"]}
_PLUGIN = '''
def tool_{0}(size: int) -> str:
    """Return so many characters."""
    return ({1!r} * (size // 50))[:size]

tools = [tool_{0}]
'''


@dataclass(frozen=True)
class Pair:
    """`stage` gives the work at a size. `aim` is the ratio to stay under."""

    name: str
    size: int
    aim: float
    rounds: int
    stage: Callable[[int], AsyncIterator[Work]]


def measure() -> Iterator[tuple[Pair, float, float]]:
    """Each pair with its median milliseconds of CPU, at its size and at ten times it."""
    for pair in PAIRS:
        small, large = asyncio.run(_by_turns(pair))
        yield pair, small, large


async def _by_turns(pair: Pair) -> list[float]:
    """The sizes alternate, so that a busy spell of the machine falls on both. The first round warms up."""
    async with AsyncExitStack() as stack:
        stage = asynccontextmanager(pair.stage)
        works = [await stack.enter_async_context(stage(size)) for size in (pair.size, 10 * pair.size)]
        times: list[list[float]] = [[], []]
        for _ in range(pair.rounds + 1):
            for work, taken in zip(works, times, strict=True):
                began = _cpu()
                await work()
                taken.append((_cpu() - began) * 1000)
    return [statistics.median(taken[1:]) for taken in times]


def _cpu() -> float:
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + ended.ru_utime + ended.ru_stime


@asynccontextmanager
async def _running(script: Callable[[Body], Step], plugins: int = 0, **agent: Any) -> AsyncIterator[Services]:
    def forgetting(body: Body) -> Step:
        model.requests.clear()
        return script(body)

    with tempfile.TemporaryDirectory() as folder, ScriptedModel(forgetting) as model:
        home = Home.at(folder)
        for number in range(plugins):
            (home.make(home.plugins) / f"plugin_{number}.py").write_text(_PLUGIN.format(number, _LINE + "\n"))
        tools = [f"tool_{number}" for number in range(plugins)]
        with (file := ConfigFile(home)).edit() as draft:
            # A window that nothing here fills, so that no compaction hides the size.
            draft.section("models")["main"] = {"base_url": model.base_url, "model": "m", "context_window": 10**7}
            draft.section("agents")["assistant"] = {"tools": ["memory_search", *tools], "auto_approve": tools, **agent}
        async with supervisor(file) as services:
            yield services


async def _open(services: Services, key: str) -> Conversation:
    return await open_session(services, services.file.current().agent(), key)


def _expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise RuntimeError(f"expected {wanted!r:.200}, and got {found!r:.200}")


async def _history(size: int, **agent: Any) -> AsyncIterator[Work]:
    """Each message, and each turn, brings a new address."""
    async with _running(cold_run.script, **agent) as services:
        talk, numbers = await _open(services, "long"), itertools.count()
        for role in ("user", "assistant") * (size // 2):
            talk.journal.add({"role": role, "content": f"To n{next(numbers)}@example.com: {_LINE * 3}"})
        await talk.journal.stored()
        yield lambda: talk.send(TurnRequest(f"Any tea for n{next(numbers)}@example.com?"), ignore)
        _expect(talk.messages[-1]["content"], "Nothing found.")
        _expect(len(talk.journal.state.vault.values) > size // 2, bool(agent))


async def _values(size: int) -> AsyncIterator[Work]:
    """The addresses came in messages that compaction has since replaced."""
    async with _running(cold_run.script, **_REDACTING) as services:
        talk, numbers = await _open(services, "long"), itertools.count(size)
        await talk.send(TurnRequest(" ".join(f"n{number}@example.com" for number in range(size))), ignore)
        talk.journal.replace(talk.messages[-1:], "builtin")
        yield lambda: talk.send(TurnRequest(f"Any tea for n{next(numbers)}@example.com?"), ignore)
        _expect(len(talk.journal.state.vault.values), next(numbers))


async def _sessions(size: int) -> AsyncIterator[Work]:
    async with _running(cold_run.script) as services:
        first, agent = await _open(services, "first"), services.file.current().agent()
        await first.send(TurnRequest("Any tea?"), ignore)
        for number in range(size):
            journal = Journal(services.sessions, session_of(agent, f"old{number}"))
            journal.copy_in(first.journal.context, first.journal.context[-1].id, "Any tea?")
        await journal.stored()
        keys = map(str, itertools.count())

        async def work() -> None:
            await (await _open(services, next(keys))).send(TurnRequest("Any tea?"), ignore)
            _expect(len(services.sessions.latest(limit=20, agent_id=agent.id)), 20)

        yield work


def _calling(size: int) -> Callable[[Body], Step]:
    def script(body: Body) -> Step:
        last = body["messages"][-1]
        if last["role"] != "tool":
            return call("tool_0", size=size)
        return "Read." if _LINE[:50] in last["content"] else f"The tool failed: {last['content'][:200]}"

    return script


async def _turn(services: Services, answer: str) -> None:
    _expect((await run_turn(services, TurnRequest("Go."))).content, answer)


async def _plugins(size: int, *, cold: bool) -> AsyncIterator[Work]:
    async with _running(_calling(50), size) as services:
        await _turn(services, "Read.")
        run = partial(asyncio.to_thread, cold_run.timed_pepe, services.file.home, ["run", "Go."], "Read.\n")
        yield run if cold else partial(_turn, services, "Read.")


async def _result(size: int, **agent: Any) -> AsyncIterator[Work]:
    async with _running(_calling(size), 1, **agent) as services:
        yield partial(_turn, services, "Read.")


def _pieces(size: int, unit: str = _PARAGRAPHS) -> list[str]:
    text = (unit * (size // len(unit) + 1))[:size].strip()
    return [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]


async def _reply(size: int, **agent: Any) -> AsyncIterator[Work]:
    pieces = _pieces(size)
    frames = sse(*(chunk(content=piece) for piece in pieces), chunk("stop"), "[DONE]")
    writes = [b"".join(frames[start : start + _PIECES_A_LOOK]) for start in range(0, len(frames), _PIECES_A_LOOK)]
    async with _running(lambda body: Raw(writes), **agent) as services:
        yield partial(_turn, services, "".join(pieces))


async def _console(size: int) -> AsyncIterator[Work]:
    pieces = _pieces(size)

    async def work() -> None:
        transcript, text = Transcript(lambda: 100, lambda lines: None, colour=True), "".join(pieces)
        transcript.event(ToolCall("1", "tool_0", json.dumps({"size": size})))
        transcript.event(ToolResult("1", "tool_0", text, error=False, ms=1))
        for at, piece in enumerate(pieces):
            transcript.event(AssistantDelta(piece))
            if not at % _PIECES_A_LOOK:
                transcript.tail(20)
        transcript.event(Assistant(text))

    yield work


async def _dashboard(size: int) -> AsyncIterator[Work]:
    pieces, mask = _pieces(size), Mask(["a-key-that-is-known"])

    async def work() -> None:
        draft, shown = Draft(0), 0
        for start in range(0, len(pieces), _PIECES_A_LOOK):
            draft.pieces += pieces[start : start + _PIECES_A_LOOK]
            shown += len(draft.rendered(mask, shown)[0])
        markdown(mask("".join(pieces)))

    yield work


PAIRS = (
    Pair("turn, messages of history", 200, TENFOLD, 9, _history),
    Pair("the same with pii_redact", 200, TENFOLD, 9, partial(_history, **_REDACTING)),
    Pair("turn with a new value, values known", 1000, SAME, 15, _values),
    Pair("turn and listing, stored sessions", 1000, SAME, 15, _sessions),
    Pair("warm turn, plugins", 5, TENFOLD, 15, partial(_plugins, cold=False)),
    Pair("cold `pepe run`, plugins", 5, SAME, 3, partial(_plugins, cold=True)),
    Pair("turn, bytes of a tool's result", 100_000, TENFOLD, 5, _result),
    Pair("the same with pii_redact", 100_000, TENFOLD, 1, partial(_result, **_REDACTING)),
    Pair("turn, bytes of a streamed reply", 100_000, TENFOLD, 3, _reply),
    Pair("the same with pii_redact", 100_000, TENFOLD, 1, partial(_reply, **_REDACTING)),
    Pair("console, bytes of a result and a reply", 100_000, TENFOLD, 1, _console),
    Pair("dashboard, bytes of a reply", 100_000, TENFOLD, 1, _dashboard),
)
