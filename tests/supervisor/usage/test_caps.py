import asyncio
import shutil
import threading

import pytest

from pepe.protocol.errors import ConfigError
from pepe.supervisor.demo.scripted_model import Raw, Status, call
from pepe.supervisor.models.errors import ModelError
from pepe.supervisor.store.caps import Cap
from pepe.supervisor.usage import books
from pepe.supervisor.usage.accounts import CapReached
from pepe.supervisor.usage.health import findings
from support.rig import EXAMPLES
from support.usage import ONE, PRICES, caps, costing, ledger, sql, standing
from support.waiting import until

pytestmark = pytest.mark.anyio


async def at_once(rig, count, **request):
    """How many of these turns answered."""
    ends = await asyncio.gather(*(rig.run(**request) for _ in range(count)), return_exceptions=True)
    assert [end for end in ends if isinstance(end, Exception) and not isinstance(end, CapReached)] == []
    return sum(not isinstance(end, CapReached) for end in ends)


def notices(rig, words):
    return [event.text for event in rig.of("notice") if words in event.text]


async def reset(rig, cap):
    config = rig.services.file.current()
    return await rig.services.accounts.reset(config, config.project(), cap)


async def test_the_budget_stops_a_turn_in_mid_loop_and_the_next_before_it_starts(rig, set_clock):
    set_clock("2031-05-20T10:00Z")
    rig.script(*[costing(0.5, tool="list_dir")] * 3, **PRICES, fallbacks=["spare"])
    spare = rig.script("never", name="spare")
    rig.configure(currency="EUR")
    caps(rig, budget=1.5, markup=2)
    for _ in range(2):
        with pytest.raises(CapReached) as refused:
            await rig.run()
        assert str(refused.value) == (
            "The project default has reached its monthly budget of 1.50 EUR: it has spent 2.00 EUR. Raise it with "
            "`pepe project set default --budget AMOUNT`, run `pepe project reset-budget default`, "
            "or wait for 2031-06-01."
        )
        assert rig.events[-1].type == "error"
    assert (len(rig.model.requests), len(rig.results), spare.requests) == (2, 2, [])


async def test_a_budget_of_zero_allows_nothing_and_binds_only_its_own_project(rig):
    rig.script("ok")
    rig.configure(projects={"acme": {"budget": 0}})
    assert [await at_once(rig, 1, project=project) for project in ("acme", "default")] == [0, 1]


async def test_a_budget_set_during_a_turn_applies_to_its_next_call(rig):
    rig.script(costing(1, tool="list_dir"), lambda body: caps(rig, budget=2) or costing(1, tool="list_dir"), **PRICES)
    with pytest.raises(CapReached, match=r"spent 2\.00"):
        await rig.run()


async def test_compaction_does_not_swallow_the_refusal(rig):
    rig.script(*[costing(1)] * 9, input_price=1, output_price=1, context_window=4000)
    rig.agent(tools=[])
    caps(rig, budget=1)
    history = [{"role": role, "content": "word " * 400} for role in ("user", "assistant") * 10]
    with pytest.raises(CapReached):
        await rig.run(history=history)
    assert (ledger(rig.home, "purpose"), notices(rig, "not compacted")) == ([("summary",)], [])


async def test_fifty_turns_at_once_overshoot_by_less_than_one_call(rig):
    rig.script(*[costing(1)] * 50, **PRICES)
    caps(rig, budget=3.5, message_limit=100)
    assert await at_once(rig, 50, from_customer=True) == len(rig.model.requests) == 4
    assert (standing(rig).spent.amount, standing(rig).messages.amount) == (4 * ONE, 4)
    assert len(notices(rig, "at which its turns stop")) == 1


async def test_calls_that_only_holds_keep_back_wait_and_then_pass(rig):
    rig.script(*[costing(0.01)] * 8, **PRICES)
    caps(rig, budget=0.5)
    assert await at_once(rig, 8) == 8
    assert notices(rig, "Waiting for them")


async def test_calls_run_side_by_side_while_the_budget_covers_them_all(rig):
    together = threading.Barrier(5, timeout=30)
    rig.script(*[lambda body: (together.wait(), costing(1))[1]] * 5, **PRICES)
    caps(rig, budget=100)
    assert (await at_once(rig, 5), notices(rig, "Waiting")) == (5, [])


async def test_a_turn_cancelled_while_it_waits_holds_nothing_and_a_free_call_does_not_wait(rig):
    rig.script(Raw([], then="hang"), **PRICES)
    rig.script("free", name="local", input_price=0, output_price=0)
    caps(rig, budget=0.5)
    turns = [asyncio.create_task(rig.run()) for _ in range(3)]
    await until(lambda: len(notices(rig, "Waiting")) == 2 and rig.model.requests)
    assert (await rig.run(model="local")).content == "free"
    for turn in turns:
        turn.cancel()
    await asyncio.wait(turns)
    assert (sql(rig.home, "SELECT * FROM holds"), len(rig.model.requests)) == ([], 1)


async def test_a_long_call_keeps_its_hold(rig, monkeypatch, set_clock):
    monkeypatch.setattr(books, "_RENEW_SECONDS", 0.01)
    set_clock("2031-05-20T10:00Z")
    rig.script(Raw([], then="hang"), **PRICES)
    caps(rig, budget=0.5)
    turn = asyncio.create_task(rig.run())
    [first] = await until(lambda: sql(rig.home, "SELECT expires FROM holds"))
    set_clock("2031-05-20T10:05Z")
    await until(lambda: sql(rig.home, "SELECT 1 FROM holds WHERE expires >= ?", first["expires"] + 299_000_000))
    turn.cancel()
    await asyncio.wait([turn])
    assert sql(rig.home, "SELECT * FROM holds") == []


@pytest.mark.parametrize(
    ("zone", "midnight"),
    [(None, "2031-04-01T00:00"), ("Pacific/Kiritimati", "2031-03-31T10:00"), ("America/New_York", "2031-04-01T04:00")],
)
async def test_both_caps_renew_when_the_month_does_in_the_configured_timezone(rig, set_clock, zone, midnight):
    rig.script(*[costing(1)] * 2, **PRICES)
    rig.configure(timezone=zone)
    caps(rig, budget=1, message_limit=1)
    set_clock(f"{midnight}+00:00:01")  # the offset makes it a second earlier
    assert [await at_once(rig, 1, from_customer=True) for _ in range(2)] == [1, 0]
    set_clock(f"{midnight}Z")
    assert [await at_once(rig, 1, from_customer=True) for _ in range(2)] == [1, 0]


async def test_a_change_of_timezone_counts_the_ledger_anew(rig, set_clock):
    rig.script(costing(1), costing(2), **PRICES)
    caps(rig, budget=10)
    set_clock("2031-03-31T20:00Z")
    await rig.run()
    set_clock("2031-04-02T00:00Z")
    assert standing(rig).spent.amount == 0
    rig.configure(timezone="Asia/Tokyo")
    await rig.run()
    assert standing(rig).spent.amount == 3 * ONE
    rig.configure(timezone="UTC")
    assert standing(rig).spent.amount == 2 * ONE


async def test_once_a_total_is_kept_a_check_reads_no_ledger_row(rig):
    rig.script(costing(1), costing(1), **PRICES)
    caps(rig, budget=2)
    await rig.run()
    sql(rig.home, "DELETE FROM ledger")
    assert [await at_once(rig, 1) for _ in range(2)] == [1, 0]


async def test_the_message_limit_is_exact_and_counts_only_customers_of_agents_that_are_not_exempt(rig):
    rig.script(*["ok"] * 9)
    rig.configure(agents={"assistant": {}, "vip": {"exempt_message_limit": True}})
    caps(rig, message_limit=5)
    assert await at_once(rig, 20, from_customer=True) == 5
    assert "limit on customer messages, 5: it has had 5" in rig.of("error")[0].reason
    assert (await at_once(rig, 2), await at_once(rig, 2, agent="vip", from_customer=True)) == (2, 2)
    assert standing(rig).messages.amount == 5


async def test_a_reset_frees_one_cap_and_keeps_the_ledger(rig):
    rig.script(*[costing(1)] * 3, **PRICES)
    caps(rig, budget=1, message_limit=1)
    await rig.run(from_customer=True)
    assert await reset(rig, Cap.BUDGET) == ONE
    with pytest.raises(CapReached, match="reset-messages"):
        await rig.run(from_customer=True)
    assert await reset(rig, Cap.MESSAGES) == 1
    assert [await at_once(rig, 1, from_customer=True) for _ in range(2)] == [1, 0]
    assert (standing(rig).spent.amount, len(ledger(rig.home, "id"))) == (ONE, 2)


async def test_the_alert_comes_once_for_each_threshold(rig):
    rig.script(*[costing(1)] * 5, **PRICES)
    caps(rig, budget=4, budget_alert_at=0.5)
    for _ in range(3):
        await rig.run()
    caps(rig, budget=10)
    for _ in range(2):
        await rig.run()
    assert [text.split(", at")[0] for text in notices(rig, "has spent")] == [
        "The project default has spent 2.00 USD of its monthly budget of 4.00 USD",
        "The project default has spent 5.00 USD of its monthly budget of 10.00 USD",
    ]


async def test_a_budget_that_cannot_see_a_connections_cost_is_warned_of(rig):
    def found():
        return list(findings(rig.services.accounts, rig.services.file.current()))

    rig.script("A", "B", "C", input_price=1)
    await rig.run()
    assert found() == notices(rig, "output_price") == []
    caps(rig, budget=1)
    await at_once(rig, 2)
    [warning] = notices(rig, "pepe model add main --output-price")
    assert found() == [("warning", warning)]
    rig.configure(models={"main": {"output_price": 0}})
    caps(rig, budget=0, message_limit=0)
    assert [level for level, _ in found()] == ["problem", "problem"]


async def test_the_example_steps_down_through_the_tiers(rig):
    shutil.copy(EXAMPLES / "budget_models.py", rig.home.make(rig.home.plugins))
    rig.script(costing(7.99), costing(0.01), **PRICES)
    rig.script(costing(1.49), costing(0.01), name="small", **PRICES)
    rig.script(costing(0.5), name="tiny", **PRICES)
    settings = {"low_compute": "small", "critical": ["tiny", "small"]}
    rig.configure(slots={"model_select": "budget_models"}, plugins={"budget_models": {"settings": settings}})
    caps(rig, budget=10)
    tiers = [(await at_once(rig, 1), standing(rig).tier)[1] for _ in range(6)]
    assert tiers == ["normal", "low_compute", "low_compute", "critical", "dead", "dead"]
    assert [name for (name,) in ledger(rig.home, "connection")] == ["main", "main", "small", "small", "tiny"]
    assert {event.by for event in rig.of("slot_answered")} == {"budget_models"}


async def test_a_harness_sees_the_tier_and_does_not_start_past_the_budget(rig):
    code = """
        slot = "harness"
        def run(agent, messages, opts, ctx):
            before = ctx.usage_tier()
            ctx.complete(messages)
            return f"{before} {ctx.usage_tier()}", messages
    """
    rig.plugin("own", code, pin="harness")
    rig.script(costing(1), **PRICES)
    caps(rig, budget=1)
    assert (await rig.run()).content == "normal dead"
    assert await at_once(rig, 1) == 0


async def test_a_plugin_is_told_of_the_budget_and_not_blamed(rig):
    code = """
        slot = "memory"
        def search(agent_name, query, opts, ctx):
            return [{"file": "f", "entry": ctx.complete([{"role": "user", "content": "Q"}])}]
    """
    rig.plugin("asker", code, pin="memory")
    rig.grant("asker", model=True)
    rig.script(costing(1), call("never"), **PRICES)
    caps(rig, budget=1)
    for _ in range(6):
        await rig.slot("memory", {"query": "q"})
    assert ledger(rig.home, "purpose") == [("plugin",)]
    assert ["reached its monthly budget" in event.detail for event in rig.of("fallback")] == [True] * 5


@pytest.mark.parametrize(
    ("steps", "counted"), [(None, 0), ([Status(401)], 0), ([costing(1, tool="list_dir"), Status(401)], 1)]
)
async def test_a_turn_that_fails_before_any_model_has_run_is_no_message(rig, steps, counted):
    if steps:
        rig.script(*steps)
    caps(rig, message_limit=5)
    with pytest.raises((ConfigError, ModelError)):
        await rig.run(from_customer=True)
    assert standing(rig).messages.amount == counted
