import asyncio
import threading

import pytest

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import Raw, ScriptedModel, Status, chunk, sse
from pepe.supervisor.models.errors import ModelError
from pepe.supervisor.store.caps import LARGEST_AMOUNT
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn
from pepe.supervisor.usage.accounts import CapReached
from support.usage import ONE, PRICES, caps, costing, counted, ledger, sql, standing
from support.waiting import until

pytestmark = pytest.mark.anyio

WORDS = chunk(content="word " * 80)
NO_ROOM = "CREATE TRIGGER no_room BEFORE INSERT ON ledger BEGIN SELECT RAISE(FAIL, 'disk full'); END"


async def test_a_row_says_who_spent_what_at_the_prices_of_that_moment(rig):
    reply = counted(prompt_tokens=1000, completion_tokens=200, prompt_tokens_details={"cached_tokens": 400})
    rig.script(reply, reply, input_price=0.1, output_price=0.7, cached_input_price=0.03, model="big-1")
    rig.configure(projects={"acme": {"id": "p_1", "markup": 1.1}}, agents={"acme/bot": {"id": "a_1"}})
    result = await rig.run(agent="acme/bot", source="api", session_key="s1")
    rig.configure(models={"main": {"input_price": 1, "cached_input_price": None}})
    await rig.run(agent="acme/bot")
    who = ledger(
        rig.home, "project_id", "agent_id", "connection", "model", "purpose", "run_id", "source", "session_key"
    )
    assert who[0] == ("p_1", "a_1", "main", "big-1", "turn", result.run_id, "api", "s1")
    what = ledger(rig.home, "input_tokens", "cached_tokens", "output_tokens", "estimated", "list_cost", "billable_cost")
    assert what == [(1000, 400, 200, 0, 212_000, 233_200), (1000, 400, 200, 0, 1_140_000, 1_254_000)]


@pytest.mark.parametrize(
    ("first", "billed"),
    [
        (Status(503), []),
        (Status(429), []),
        (Raw(sse({"error": {"code": 429}})), []),
        (Raw(sse(WORDS), then="drop"), [(100, 1)]),
        (Raw(sse({**WORDS, "usage": {"prompt_tokens": 5, "completion_tokens": 1}}), then="drop"), [(100, 1)]),
        (Raw(sse(chunk(reasoning="x" * 400))), [(100, 1)]),
        (Raw([], then="drop"), [(0, 1)]),
        (Raw(sse(chunk("stop"), {"usage": {"prompt_tokens": 5, "completion_tokens": 7}})), [(7, 0)] * 4),
        (Status(400, {"error": {"code": "tool_use_failed"}}), [(0, 1)] * 4),
    ],
)
async def test_each_failed_request_that_may_be_billed_has_a_row(rig, first, billed):
    rig.script(*[first] * 4, fallbacks=["spare"])
    rig.script(costing(1), name="spare")
    await rig.run()
    rows = ledger(rig.home, "connection", "output_tokens", "estimated")
    assert rows == [*(("main", *row) for row in billed), ("spare", 999_990, 0)]


async def test_a_server_that_was_never_reached_costs_nothing(rig):
    with ScriptedModel([]) as gone:
        rig.script(base_url=gone.base_url, fallbacks=["spare"])
        rig.script("ok", name="spare")
    await rig.run()
    assert ledger(rig.home, "connection") == [("spare",)]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 50, "completion_tokens": -9}, (50, 0, 9, 1)),
        ({"prompt_tokens": 50, "completion_tokens": 10**30}, (50, 0, 9, 1)),
        ({"prompt_tokens": 50, "completion_tokens": 2, "prompt_cache_hit_tokens": 51}, (50, 0, 2, 0)),
        ({"prompt_tokens": 50, "completion_tokens": 2, "prompt_cache_hit_tokens": -5}, (50, 0, 2, 0)),
        ({"prompt_tokens": 50, "completion_tokens": 2, "total_tokens": 352}, (50, 0, 302, 0)),
        ({"prompt_tokens": 50, "completion_tokens": 2, "total_tokens": 1}, (50, 0, 2, 0)),
    ],
)
async def test_counts_that_make_no_sense_do_not_lower_the_spend(rig, usage, expected):
    rig.script(counted(**usage))
    await rig.run()
    assert ledger(rig.home, "input_tokens", "cached_tokens", "output_tokens", "estimated") == [expected]


async def test_the_largest_counts_and_prices_overflow_nothing(rig):
    rig.script(*[counted(prompt_tokens=2**31, completion_tokens=2**31)] * 12, input_price=1e9, output_price=1e9)
    caps(rig, markup=1000)
    for _ in range(12):
        await rig.run()
    caps(rig, budget=1e9)
    with pytest.raises(CapReached):
        await rig.run()
    assert standing(rig).spent.amount == LARGEST_AMOUNT


async def test_a_stream_cancelled_midway_is_on_record_when_the_supervisor_has_stopped(rig):
    rig.script(Raw(sse(WORDS), then="hang"), **PRICES)
    caps(rig, budget=5)
    streaming = asyncio.Event()
    async with supervisor(ConfigFile(rig.home)) as services:
        watch = lambda event: event.type == "assistant_delta" and streaming.set()  # noqa: E731
        turn = asyncio.create_task(run_turn(services, TurnRequest("go"), watch))
        await streaming.wait()
        turn.cancel()
        await asyncio.wait([turn])
    assert ledger(rig.home, "output_tokens", "estimated") == [(100, 1)]
    assert sql(rig.home, "SELECT * FROM holds") == []


async def test_a_request_cancelled_before_any_reply_is_charged_its_prompt(rig):
    release = threading.Event()
    rig.script(lambda body: release.wait() and "late", **PRICES)
    turn = asyncio.create_task(rig.run("x" * 4000))
    await until(lambda: rig.model.requests)
    turn.cancel()
    await asyncio.wait([turn])
    release.set()
    [(read, written)] = ledger(rig.home, "input_tokens", "output_tokens")
    assert (read > 1000, written) == (True, 0)


async def test_under_a_budget_nothing_goes_on_until_a_failed_row_is_written(rig):
    rig.script(costing(1), costing(2), **PRICES)
    caps(rig, budget=10)
    sql(rig.home, NO_ROOM)
    for _ in range(2):
        with pytest.raises(StoreError, match="disk full"):
            await rig.run()
    assert len(rig.model.requests) == 1
    sql(rig.home, "DROP TRIGGER no_room")
    await rig.run()
    assert standing(rig).spent.amount == 3 * ONE


async def test_without_a_budget_the_turn_answers_and_the_missing_row_is_told_at_exit(rig):
    rig.script("A")
    sql(rig.home, NO_ROOM)
    answers = []

    async def one_turn():
        async with supervisor(ConfigFile(rig.home)) as services:
            answers.append((await run_turn(services, TurnRequest("go"))).content)

    with pytest.raises(StoreError, match="ledger lacks 1 of"):
        await one_turn()
    assert answers == ["A"]


async def test_a_project_without_a_cap_does_not_wait_for_the_database(rig):
    rig.script(costing(1, tool="list_dir"), costing(1), **PRICES)
    release = threading.Event()
    rig.services.traces._database.submit(lambda transaction: release.wait())
    turn = asyncio.create_task(rig.run(from_customer=True))
    try:
        await until(lambda: rig.of("assistant"))
    finally:
        release.set()
    await turn
    assert (standing(rig).spent.amount, standing(rig).messages.amount) == (2 * ONE, 1)


async def test_a_failed_call_frees_what_it_held(rig):
    rig.script(Status(401), **PRICES)
    caps(rig, budget=1)
    with pytest.raises(ModelError):
        await rig.run()
    assert sql(rig.home, "SELECT * FROM holds") == ledger(rig.home, "id") == []
