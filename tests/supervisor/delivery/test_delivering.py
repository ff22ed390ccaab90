"""Targets, and the way of a result from a schedule, a watch or a graph to a chat."""

import asyncio
from dataclasses import replace

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.delivery import results, targets
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.graphs import recovery, runs
from pepe.supervisor.schedule import foresight, history, jobs, watch_firing, watches
from pepe.supervisor.store.graph_runs import GraphRuns
from pepe.supervisor.store.outbox import Outbox
from pepe.supervisor.store.schedules import Delivery, Schedules, Work
from pepe.supervisor.store.watches import Terms, Watches
from support.channels import entry_for
from support.graph_runs import bash, imported, node, started
from support.platforms.standin import HANG_UP, Answer
from support.scheduling import Clockwork
from support.serving import listening, serving
from support.waiting import until

pytestmark = pytest.mark.anyio
ANA = "webhook:ana"


def texts(platform):
    return [shown.text for shown in platform.shown]


def agent(rig, name=None):
    return rig.services.file.current().agent(name)


async def test_a_target_prefers_the_channel_that_knows_the_chat_then_the_agents_own(rig, platform):
    rig.configure(agents={"assistant": {}, "other": {}})
    rig.configure(channels={"side": entry_for(platform, agent="other", allowed_chats=["a:b/c"])})

    def chosen(name, target):
        stored = targets.check(rig.services, agent(rig, name), target)
        channel, address = targets.resolve(rig.services, agent(rig, name), stored)
        return channel.name, address.chat

    assert chosen("assistant", ANA) == ("desk", "ana")
    assert chosen("other", ANA) == ("side", "ana")
    assert chosen("assistant", " Webhook:a:b/c ") == ("side", "a:b/c")
    assert chosen("assistant", "webhook/DESK:a:b/c") == ("desk", "a:b/c")
    assert chosen("assistant", "webhook:side:ana") == ("desk", "side:ana")


@pytest.mark.parametrize(
    ("written", "by_chat", "said"),
    [
        ("webhok:ana", False, "Did you mean 'webhook'"),
        ("webhook", False, "like webhook:customer-42"),
        ("telegram:ana", False, "is no telegram target"),
        ("webhook/nowhere:ana", False, "no webhook channel nowhere"),
        ("telegram:1", True, "no telegram channel"),
        ("webhook:cai", True, "neither allows the chat cai"),
    ],
)
async def test_a_bad_target_is_refused(rig, platform, written, by_chat, said):
    with pytest.raises(UsageError, match=said):
        targets.check(rig.services, agent(rig), written, by_chat=by_chat)


async def test_another_projects_channel_is_out_of_reach(rig, platform):
    rig.configure(projects={"acme": {}}, agents={"assistant": {}, "acme/clerk": {}})
    for target in (ANA, "webhook/desk:ana", "webhook/default/desk:ana"):
        now = await results.deliver(rig.services, agent(rig, "acme/clerk"), target, results.Result((1,), "x"))
        assert (now.fate, "Project acme has no webhook channel" in now.error) == ("failed", True)
    assert platform.requests == []


async def test_with_no_server_a_result_is_sent_and_a_crash_before_noting_that_repeats_nothing(rig, platform):
    rig.script("the news")
    clock = Clockwork(rig.services)
    platform.fail(Answer(503))
    row = await history.run_now(rig.services, job := await clock.add("0 0 1 1 *", deliver=ANA))
    assert (row.delivery, texts(platform)) == ("delivered", ["the news"])
    await clock.store.update(replace(row, delivery=Delivery.PENDING, owner="dead"))
    await clock.tick(1)
    assert (clock.store.history(job.id, 1)[0].delivery, texts(platform)) == ("delivered", ["the news"])


@pytest.mark.slow
@pytest.mark.parametrize(("answers", "fate"), [([], "delivered"), ([Answer(404)] * 3, "failed")])
async def test_an_outage_holds_no_run_and_each_record_ends_up_true(rig, platform, monkeypatch, answers, fate):
    monkeypatch.setattr(results, "PATIENCE_SECONDS", 0)
    rig.script("the news")
    services, clock = rig.services, Clockwork(rig.services)
    platform.fail(*[Answer(503)] * 1000)
    row = await history.run_now(services, job := await clock.add("0 0 1 1 *", deliver=ANA))
    run = await started(rig, bash("act", "printf result"), allow=["bash"], deliver=ANA)
    watch = await watches.add(services, agent(rig), Terms("it", "true", message="fired", deliver=ANA))
    await watch_firing.check_now(services, watch)

    def shown():
        (_, now), scope = watches.find(services, services.file.current().scope(), watch.id), agent(rig)
        found = clock.rows(job)[0], runs.find(services, run.id)
        fields = watches.described(services, scope, now)
        return [(one.delivery, one.delivery_error) for one in found] + [(fields["delivery"], fields["delivery_error"])]

    assert shown() == [("pending", "The platform answered with status 503.")] * 3
    assert (row.owner, history.left(services), recovery.abandoned(services)) == (None, [], [])
    platform._faults.clear()
    platform.fail(*answers)
    with listening("127.0.0.1", 0) as sockets:
        async with serving(services, sockets):
            await until(lambda: clock.store.history(job.id, 1)[0].delivery == fate)
            await until(lambda: GraphRuns(services.database).get(run.id).delivery == fate)
            await until(lambda: "503" not in str(shown()))
    if fate == "failed":
        cause = "The platform answered with status 404."
        assert shown() == [("failed", cause), ("failed", cause), ("pending", cause)]
        assert (await runs.resume(services, run.id)).delivery == "delivered"
        await watch_firing.check_now(services, watch)
        assert texts(platform) == ["result", "fired"]
    else:
        assert (shown(), texts(platform)) == ([("delivered", None)] * 3, ["the news", "result", "fired"])


async def test_a_watch_gives_up_what_may_have_arrived_and_a_cancelled_one_withdraws_its_text(rig, platform):
    services, terms = rig.services, Terms("it", "true", deliver=ANA)
    platform.fail(*[HANG_UP] * 3)
    watch, _ = await watch_firing.check_now(services, await watches.add(services, agent(rig), terms))
    assert (watches.described(services, agent(rig), watch)["delivery"], watch.state.active) == ("failed", False)
    rig.configure(channels={"desk": {"enabled": False}})
    watch, _ = await watch_firing.check_now(services, await watches.add(services, agent(rig), terms))
    assert "disabled" in watch.state.delivery_error
    await watches.cancel(services, watch)
    assert await asyncio.to_thread(Outbox(services.database).queued_after, 0, 1) == []


async def test_what_was_set_up_by_chat_stops_reaching_a_sender_who_is_no_longer_allowed(rig, platform):
    rig.script("the news")
    job = await Clockwork(rig.services).add(deliver=ANA, by_chat=True)
    rig.configure(channels={"desk": {"allowed_senders": ["ben"]}})
    assert ((await history.run_now(rig.services, job)).delivery, platform.requests) == ("failed", [])


async def test_a_turn_on_a_channel_delivers_to_its_own_chat_and_a_customers_to_no_other(rig, connect):
    tools = ["schedule_task", "watch"]
    rig.agent(tools=tools, auto_approve=tools, trust_untrusted_content=tools)
    create = {"action": "create", "schedule": "0 0 1 1 *", "prompt": "go"}
    watch = call("watch", action="create", description="it", check_prompt="Is it?", deliver="here")
    to_ben = call("schedule_task", **create, deliver="webhook:ben")
    model = rig.script(call("schedule_task", **create), to_ben, "One.", to_ben, watch, "Two.", "Two.")
    platform = connect("webhook", open=True)
    await platform.say("cai", "remind me")
    await platform.sees("One.")
    assert "For this sender, deliver to here" in model.requests[2]["messages"][-1]["content"]
    await platform.say("ana", "remind ben")
    await platform.sees("Two.")
    stored = [*Schedules(rig.services.database).jobs(), *Watches(rig.services.database).listed()]
    assert [one.terms.deliver for one in stored] == [f"webhook/desk:{chat}" for chat in ("cai", "ben", "ana")]


async def test_questions_for_a_channel_with_no_approver_are_warned_of(rig, platform):
    graph = await imported(rig, node("ask", "human", ask="Go?"))
    job = await jobs.add(rig.services, agent(rig), Work("graph", id=graph.id), "0 0 1 1 *", deliver=ANA)
    assert "pepe channel allow desk ID --approver" in " ".join(foresight.warnings(rig.services, job))
    await history.run_now(rig.services, job)
    assert "/answer" not in texts(platform)[0]
    rig.configure(channels={"desk": {"approvers": ["ana"]}})
    assert "approver" not in " ".join(foresight.warnings(rig.services, job))
