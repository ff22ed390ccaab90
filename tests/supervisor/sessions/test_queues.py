import asyncio
from contextlib import suppress

import pytest

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import Raw, Status, call, chunk, sse
from pepe.supervisor.sessions import queue
from pepe.supervisor.sessions.queue import Delivery
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.sessions.tree import Role
from pepe.supervisor.turn.conversation import Aborted, open_session
from pepe.supervisor.turn.request import TurnRequest
from support.rig import said
from support.waiting import alive, until

pytestmark = pytest.mark.anyio

STEER, FOLLOW_UP = Delivery.STEER, Delivery.FOLLOW_UP


async def working(rig, step, prompt="go", **request):
    talk = await rig.session()
    task = asyncio.create_task(rig.send(prompt, **request))
    await until(step.reached.is_set)
    return talk, task


async def test_steering_waits_for_all_calls_and_a_follow_up_for_the_end(rig, held):
    first = held([call("list_dir"), call("list_dir", path="shared/")])
    model = rig.script(first, call("docs"), "A", "B", "C")
    talk, task = await working(rig, first)
    for text, delivery in (("later", FOLLOW_UP), ("left", STEER), ("last", FOLLOW_UP), ("slowly", STEER)):
        await talk.queue(Said(text), delivery)
    assert [queued.said.text for queued in talk.queued()] == ["left", "slowly", "later", "last"]
    first.go_on.set()
    assert (await task).content == "C"
    roles = [message["role"] for message in model.requests[1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "tool", "assistant", "user"]
    assert [said(model.requests[at])[-1] for at in (1, 3, 4)] == ["left\n\nslowly", "later", "last"]
    assert "later" not in said(model.requests[2])
    assert [event.prompt for event in rig.of("steered")] == ["left", "slowly"]
    assert (len(rig.of("done")), talk.queued(), talk.running) == (3, [], False)


async def test_steering_during_the_final_response_gets_the_next_one(rig, held):
    model = rig.script(first := held("A"), "B", "C")
    talk, task = await working(rig, first)
    for text, delivery in (("later", FOLLOW_UP), ("one", STEER), ("two", STEER)):
        await talk.queue(Said(text), delivery)
    first.go_on.set()
    await task
    assert said(model.requests[-1]) == ["go", "A", "one\n\ntwo", "B", "later"]


async def test_steering_passes_the_hooks_and_brings_its_taint(rig, held):
    model = rig.script(first := held(call("list_dir")), call("write_file", path="a", content=""), "A")
    rig.agent(hooks=["pii_redact"], auto_approve=["*"])
    talk, task = await working(rig, first)
    await talk.queue(Said("ask ann@example.com", outside=("a webhook",)), STEER)
    first.go_on.set()
    await task
    assert "ask [EMAIL_1]" in str(model.requests[1])
    assert "a webhook" in rig.of("tool_denied")[0].reason


async def test_what_is_taken_back_is_never_sent(rig, held):
    model = rig.script(first := held(call("list_dir")), "A")
    talk, task = await working(rig, first)
    await talk.queue(Said("expanded", typed="/template"), FOLLOW_UP)
    await talk.queue(Said("left"), STEER)
    assert [each.shown for each in await talk.dequeue()] == ["left", "/template"]
    first.go_on.set()
    await task
    assert "left" not in said(model.requests[-1])
    assert len(model.requests) == 2


async def test_abort_stops_the_stream_and_keeps_its_text_out_of_later_requests(rig):
    model = rig.script(Raw(sse(chunk(content="half a ")), then="hang"), "B")
    talk, task = await rig.session(), asyncio.create_task(rig.send())
    await until(lambda: rig.of("assistant_delta"))
    await talk.queue(Said("later"), FOLLOW_UP)
    await talk.queue(Said("left"), STEER)
    assert await talk.abort() == [Said("left"), Said("later")]
    with pytest.raises(Aborted):
        await task
    await until(model.hung_up.is_set)
    await rig.send("again")
    assert said(model.requests[-1]) == ["go\n\nagain"]
    shown = (await talk.tree()).branch()[1]
    assert (shown.role, shown.text) == (Role.ABORTED, "half a ")


async def test_abort_ends_a_running_command_and_every_call_has_a_result(rig):
    pid = rig.workspace / "pid"
    model = rig.script([call("bash", command="echo $$ >pid; sleep 600"), call("bash", command=": >second")], "B")
    talk, task = await rig.session(), asyncio.create_task(rig.send(allow=["bash"]))
    await until(lambda: pid.exists() and pid.read_text())
    await talk.abort()
    assert not alive(int(pid.read_text()))
    with pytest.raises(Aborted):
        await task
    await rig.send()
    assert said(model.requests[-1])[2:4] == ["Cancelled; the outcome is unknown.", "Cancelled before it ran."]
    assert not (rig.workspace / "second").exists()


@pytest.mark.parametrize("rounds_later", range(4))
async def test_an_abort_as_a_turn_ends_gives_back_all_that_is_still_queued(rig, rounds_later):
    async def abort():
        for _ in range(rounds_later):
            await asyncio.sleep(0)
        return [item.said for item in talk.queued()], await talk.abort()

    rig.script("one", "two")
    talk, aborts = await rig.session(), []
    await talk.queue(Said("next"), FOLLOW_UP)
    with suppress(Aborted):
        await talk.send(
            TurnRequest("go"), lambda event: event.type == "done" and aborts.append(asyncio.create_task(abort()))
        )
    waiting, given_back = await aborts[0]
    assert given_back == waiting
    assert waiting or rounds_later


async def test_a_cancelled_caller_is_not_taken_for_an_abort(rig, held):
    rig.script(first := held("A"))
    talk, task = await working(rig, first)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not talk.running


async def test_a_failed_turn_leaves_the_queue_for_the_user_also_in_another_process(rig, held):
    rig.script(first := held(Status(400, "away")))
    talk, task = await working(rig, first)
    await talk.queue(Said("later", images=("data:,x",)), FOLLOW_UP)
    async with supervisor(ConfigFile(rig.home)) as services:
        other = await open_session(services, talk.agent, "k")
        assert await other.dequeue() == []
        first.go_on.set()
        with pytest.raises(PepeError, match="away"):
            await task
        assert await other.dequeue() == [Said("later", images=("data:,x",))]
    assert talk.queued() == []


async def test_a_follow_up_that_is_refused_waits_to_be_taken_back(rig, held):
    rig.script(first := held("A"))
    talk, task = await working(rig, first)
    await talk.queue(Said("later"), FOLLOW_UP)
    rig.configure(models={"main": {"require_redaction": True}})
    first.go_on.set()
    with pytest.raises(PepeError, match="requires redaction"):
        await task
    assert await talk.dequeue() == [Said("later")]


async def test_a_full_queue_refuses(rig, monkeypatch):
    monkeypatch.setattr(queue, "MOST", 2)
    talk = await rig.session()
    outcomes = await asyncio.gather(*(talk.queue(Said(text), STEER) for text in "abc"), return_exceptions=True)
    assert isinstance(outcomes[2], UsageError)
    assert await talk.dequeue() == [Said("a"), Said("b")]


async def test_turns_take_turns_within_a_process_and_across_them(rig, held):
    model = rig.script(first := held("A"), "B", "C")
    talk, task = await working(rig, first, "one")
    async with supervisor(ConfigFile(rig.home)) as services:
        other, events = await open_session(services, talk.agent, "k"), []
        waits = asyncio.create_task(other.send(TurnRequest("withdrawn"), events.append))
        await until(lambda: events)
        assert await other.abort() == [Said("withdrawn")]
        with pytest.raises(Aborted):
            await waits
        with pytest.raises(UsageError, match="A turn is running"):
            await other.undo()
        rest = [other.send(TurnRequest("next"), events.append), rig.send("next")]
        asyncio.get_running_loop().call_soon(first.go_on.set)
        await asyncio.gather(task, *rest)
    assert said(model.requests[-1]) == ["one", "A", "next", "B", "next"]


@pytest.mark.parametrize("how", ["dequeue", "abort"])
async def test_a_process_that_waits_takes_back_its_own_messages_and_no_others(rig, held, how):
    model = rig.script(first := held("A"), "B")
    talk, task = await working(rig, first, "one")
    await talk.queue(Said("ours"), FOLLOW_UP)
    async with supervisor(ConfigFile(rig.home)) as services:
        other, events = await open_session(services, talk.agent, "k"), []
        waits = asyncio.create_task(other.send(TurnRequest("waits"), events.append))
        await until(lambda: events)
        await other.queue(Said("theirs"), FOLLOW_UP)
        back = [*await getattr(other, how)(), *await other.abort()]
        await asyncio.gather(waits, return_exceptions=True)
    assert sorted(each.text for each in back) == ["theirs", "waits"]
    first.go_on.set()
    await task
    assert said(model.requests[-1]) == ["one", "A", "ours"]


@pytest.mark.parametrize("keep", [True, False])
async def test_a_command_of_the_users_runs_at_once_and_enters_after_the_turn(rig, held, keep):
    model = rig.script(first := held("A"), "B")
    talk, task = await working(rig, first)
    ran = asyncio.create_task(talk.shell(TurnRequest(""), "echo $((6*7))", rig.events.append, keep=keep))
    await until(lambda: rig.results)
    first.go_on.set()
    await asyncio.gather(task, ran)
    await rig.send("so")
    assert said(model.requests[-1])[:2] == ["go", "A"]
    assert ("\n42" in said(model.requests[-1])[2]) == keep
