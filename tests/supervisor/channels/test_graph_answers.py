"""A graph's question, answered from a chat."""

import json
from dataclasses import asdict

import pytest

from pepe.supervisor.channels.commands import ONLY_APPROVERS
from pepe.supervisor.demo.scripted_model import Raw, call
from pepe.supervisor.graphs import recovery, runs
from pepe.supervisor.platforms.messages import Address, Incoming
from pepe.supervisor.schedule import history, jobs
from pepe.supervisor.store.inbox import Inbox, Offer
from pepe.supervisor.store.schedules import Schedules, Work
from support.channels import at_rest, entry_for
from support.graph_runs import imported, node, started
from support.serving import listening, serving
from support.waiting import until

pytestmark = pytest.mark.anyio
TWICE = node("one", "human", "two", ask="First?"), node("two", "human", ask="After {{one}}?")
TAKEN = "Your answer to work is taken."


def texts(platform, reader):
    return [shown.text for shown in platform.shown if shown.readers == reader and shown.text != TAKEN]


async def scheduled(rig, deliver):
    graph, agent = await imported(rig, *TWICE), rig.services.file.current().agent()
    job = await jobs.add(rig.services, agent, Work("graph", id=graph.id), "0 0 1 1 *", deliver=deliver)
    return (await history.run_now(rig.services, job)).run_id


@pytest.mark.slow
@pytest.mark.parametrize("by_schedule", [False, True])
@pytest.mark.parametrize("asked", ["ana", "ben"])
async def test_each_stop_comes_once_to_the_target_and_to_the_chat_that_answered(rig, connect, by_schedule, asked):
    platform, target = connect("webhook", approvers=["ana"]), f"webhook:{asked}"
    run_id = await scheduled(rig, target) if by_schedule else (await started(rig, *TWICE, deliver=target)).id
    assert (await platform.sees("First?")).text.endswith(f"To answer here, send `/answer {run_id}/1 YOUR ANSWER`.")
    await platform.say("ana", f"/answer {run_id} yes\nplease")
    await until(lambda: all("/2 YOUR" in "".join(texts(platform, reader)) for reader in ("ana", asked)))
    await platform.say("ana", f"/answer {run_id}/2 the end")
    await until(lambda: all("the end" in texts(platform, reader) for reader in ("ana", asked)))
    await until(lambda: not (recovery.abandoned(rig.services) or Schedules(rig.services.database).unfinished()))
    await at_rest(rig.services)
    assert (len(texts(platform, asked)), len(texts(platform, "ana"))) == (3, 3 if asked == "ana" else 2)
    assert [outside.source for outside in runs.find(rig.services, run_id).outside] == ["webhook message"]


async def test_an_answer_that_is_not_an_approvers_or_is_stale_or_empty_changes_nothing(rig, connect):
    platform = connect("webhook", approvers=["ana"])
    run = await started(rig, *TWICE)
    await runs.resume(rig.services, run.id, "elsewhere")
    for sender, words, told in (
        ("ben", f"{run.id} yes", ONLY_APPROVERS),
        ("ana", f"{run.id}/1 yes", "no longer open, and your answer was not used. The run now asks: After elsewhere?"),
        ("ana", run.id, "The question is: After elsewhere?"),
        ("ana", "", "Write /answer RUN"),
        ("ana", "grun_0 yes", "There is no run 'grun_0'"),
    ):
        await platform.say(sender, f"/answer {words}")
        await platform.sees(told)
    assert runs.find(rig.services, run.id).steps == 1
    await runs.cancel(rig.services, run.id)
    await platform.say("ana", f"/answer {run.id} yes")
    await platform.sees("no open question: it is cancelled")


@pytest.mark.slow
async def test_a_channel_answers_only_its_agents_runs_and_those_asked_in_it(rig, connect):
    rig.configure(projects={"acme": {}}, agents={"assistant": {}, "other": {}, "acme/clerk": {}})
    platform = connect("webhook", agent="other", approvers=["ana"])
    foreign = await runs.start(rig.services, await imported(rig, *TWICE, agent="acme/clerk"))
    for run in (await started(rig, *TWICE), foreign):
        await platform.say("ana", f"/answer {run.id} yes")
        await platform.sees(f"There is no run '{run.id}'")
    run = await started(rig, *TWICE, deliver="webhook:ana")
    await platform.say("ana", f"/answer {run.id} yes")
    await platform.sees("After yes?")


async def test_an_answer_from_before_a_restart_is_not_taken_for_a_later_question(rig, standins):
    rig.configure(channels={"desk": entry_for(platform := standins("webhook"), approvers=["ana"])})
    run, (channel,) = await started(rig, *TWICE), rig.services.file.current().channels
    message = Incoming("m", "ana", "ana", Address("ana"), f"/answer {run.id} yes", direct=True)
    offer = Offer("m", "ana", json.dumps(asdict(message)), None, urgent=True)
    await Inbox(rig.services.database).accept(channel.id, [offer], most=9, most_a_conversation=9, poll=None)
    await runs.resume(rig.services, run.id, "yes", runs.Terms(answered_in="webhook:ana"), hand_off=True)
    assert not runs.find(rig.services, run.id).abandoned
    await recovery.recover(rig.services, run.id)
    with listening("127.0.0.1", 0) as sockets:
        async with serving(rig.services, sockets):
            await platform.sees("no longer open")
    assert "After yes?" in platform.shown[0].text
    assert runs.find(rig.services, run.id).node == "two"


@pytest.mark.slow
async def test_a_run_that_the_chats_agent_started_goes_on_without_holding_the_chat(rig, connect):
    rig.agent(**{key: ["run_graph"] for key in ("tools", "auto_approve", "trust_untrusted_content")})
    await imported(rig, node("one", "human", "work", ask="Go?"), node("work", "agent", prompt="Do {{one}}"))
    model = rig.script(call("run_graph", graph_name="work"), "It asks.", Raw([], then="hang"), "Still here.")
    platform = connect("webhook", approvers=["ana"])
    await platform.say("ana", "run it")
    await platform.sees("It asks.")
    (run,) = runs.listed(rig.services)
    assert f"/answer {run.id}/1 YOUR ANSWER" in model.requests[1]["messages"][-1]["content"]
    await platform.say("ana", f"/answer {run.id}/1 it")
    await until(lambda: len(model.requests) == 3)
    assert "<untrusted" in model.requests[2]["messages"][-1]["content"]
    await platform.say("ana", "hello?")
    await platform.sees("Still here.")
    assert (texts(platform, "ana"), runs.find(rig.services, run.id).deliver) == (
        ["It asks.", "Still here."],
        "webhook/desk:ana",
    )
    await runs.cancel(rig.services, run.id)


@pytest.mark.slow
async def test_on_telegram_an_approvers_reply_answers_and_anothers_goes_to_the_agent(rig, connect):
    rig.script("I cannot.")
    platform = connect("telegram")
    ana, ben, _ = platform.senders
    rig.configure(channels={"desk": {"approvers": [ana]}})
    run = await started(rig, *TWICE, deliver=f"telegram:{ana}")
    question = await platform.sees("or reply to this message")
    replying = {"reply_to_message": {"message_id": 1, "from": platform.bot, "text": question.text}}
    for sender, text, told in ((ben, "no", "I cannot."), (ana, "yes", "After yes?"), (ana, "again", "no longer open")):
        await platform.say(sender, text, **replying)
        await platform.sees(told)
    run = runs.find(rig.services, run.id)
    assert (run.steps, run.outside) == (1, frozenset())


async def test_a_reply_to_anothers_copy_of_the_question_answers_no_run(rig, connect):
    rig.script("Noted.")
    platform = connect("telegram", approvers=["1001"])
    run = await started(rig, *TWICE, deliver="telegram:1001")
    copy = {"message_id": 1, "from": platform.user("1002"), "text": f"Lunch? /answer {run.id}/1"}
    await platform.say("1001", "yes", group=True, reply_to_message=copy)
    answer = await until(lambda: texts(platform, "group") or TAKEN in (shown.text for shown in platform.shown))
    assert (answer, runs.find(rig.services, run.id).steps) == (["Noted."], 0)
