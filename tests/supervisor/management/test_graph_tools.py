"""Graphs by chat."""

import json

import pytest

from pepe.supervisor.demo.scripted_model import Status, call
from pepe.supervisor.graphs import library, runs
from pepe.supervisor.management import graph_changes
from pepe.supervisor.permissions.person import Answer
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.schedule import jobs
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.store.schedules import Schedules, Work
from support.rig import Person, said
from support.web import instant_answers

pytestmark = pytest.mark.anyio

TOOLS = ["manage_graph", "run_graph", "inspect_graph_run"]
ASK = {"id": "ask", "type": "human", "ask": "Ship {{input}}?"}
THINK = {"id": "think", "type": "agent", "prompt": "Think."}
WRITE = {"id": "write", "type": "tool", "tool": "write_file", "args": {"path": "out.txt", "content": "x"}}
SEARCH = {"id": "search", "type": "tool", "tool": "web_search", "args": {"query": "tea"}}
WEB = [Outside("fetch_url")]
RUN = call("run_graph", graph_name="job")


@pytest.fixture(autouse=True)
def agents(rig):
    rig.configure(agents={"assistant": {"auto_approve": ["*"]}, "other": {"auto_approve": ["*"]}})


def importing(*nodes, name="job", **fields):
    return call("manage_graph", action="import", graph_name=name, entry=nodes[0]["id"], nodes=nodes, **fields)


async def use(rig, *steps, **request):
    """The result of the last of the agent's own calls. The model takes these steps, and then ends the turn."""
    rig.script(*steps, "Over.")
    await rig.run(**request)
    return rig.results[-1]


def stored(rig):
    return library.find(rig.services, rig.services.file.current().agent("assistant"), "job")


async def schedule(rig, **options):
    agent = rig.services.file.current().agent("assistant")
    return await jobs.add(rig.services, agent, Work("graph", "", stored(rig).id), "0 2 * * *", **options)


async def test_an_agent_imports_gets_replaces_and_removes_a_graph(rig):
    assert "Imported" in await use(rig, importing(ASK, initial_state={"tone": "dry"}, max_steps=7))
    got = json.loads(await use(rig, call("manage_graph", action="get", graph_name="job")))
    assert (got["nodes"], got["initial_state"], got["max_steps"]) == ([ASK], {"tone": "dry"}, 7)
    assert "Replaced" in await use(rig, call("manage_graph", action="import", **{**got, "max_steps": 3}))
    assert "nowhere" in await use(rig, importing({**ASK, "next": "nowhere"}))
    assert stored(rig).graph.max_steps == 3
    assert await use(rig, call("manage_graph", action="list")) == "job: 1 nodes"
    await use(rig, call("manage_graph", action="remove", graph_name="job"))
    assert library.listed(rig.services) == []


async def test_chat_makes_only_so_many_graphs_and_can_still_replace_them(rig, monkeypatch):
    monkeypatch.setattr(graph_changes, "MOST_BY_CHAT", 1)
    await use(rig, importing(ASK))
    assert "Remove one first" in await use(rig, importing(ASK, name="more"))
    assert "Replaced" in await use(rig, importing(THINK))


async def test_each_tool_asks_at_the_gate(rig):
    rig.agent(auto_approve=[])
    await use(rig, [importing(ASK), RUN, call("inspect_graph_run", run_id="grun_1")])
    assert [event.name for event in rig.of("tool_denied")] == TOOLS


async def test_a_waiting_run_gives_the_question_and_the_command_and_is_only_its_owners(rig):
    result = await use(rig, importing(ASK), call("run_graph", graph_name="job", input="it"))
    (run,) = runs.listed(rig.services)
    for part in ("Ship it?", "You cannot answer for them", f'pepe graph resume {run.id} "YOUR ANSWER"'):
        assert part in result
    await runs.resume(rig.services, run.id, "Ship.")
    inspect = call("inspect_graph_run", run_id=run.id)
    assert (await use(rig, inspect)).endswith("1. ask (human):\nShip.")

    others = [inspect, RUN, *(call("manage_graph", action=action, graph_name="job") for action in ("get", "remove"))]
    await use(rig, [*others, call("manage_graph", action="list")], agent="other")
    assert [result.error for result in rig.of("tool_result")[-5:]] == [True] * 4 + [False]
    assert "Ship" not in "".join(rig.results[-5:])
    assert (rig.results[-1], len(runs.listed(rig.services))) == ("You have no graphs.", 1)


async def test_the_nodes_ask_the_conversations_person_and_inherit_no_approval(rig):
    await use(rig, importing(WRITE))
    rig.agent(auto_approve=["run_graph"])
    assert "write_file was refused" in await use(rig, RUN, allow=["write_file"])
    await use(rig, RUN, person=(person := Person(Answer.ONCE)))
    assert [question.tool for question in person.asked] == ["write_file"]
    assert (rig.workspace / "out.txt").exists()


async def test_the_relay_reaches_the_nodes_and_their_usage_and_traces_reach_the_caller(rig):
    usage = []
    relay = Relay(withheld=frozenset({"bash"}))
    await use(rig, importing(THINK), RUN, "A thought.", relay=relay, peer_usage=usage.append)
    node = rig.model.requests[2]
    assert said(node) == ["Think."]
    assert not {"bash", "run_graph"} & {tool["function"]["name"] for tool in node["tools"]}
    (step,) = runs.history(rig.services, runs.listed(rig.services)[0].id)
    assert ([hop.run_id for hop in rig.of("hop")], len(usage)) == (list(step.traces), 1)


async def test_taint_goes_into_a_run(rig):
    await use(rig, importing(WRITE))
    assert "outside content (fetch_url)" in await use(rig, RUN, outside=WEB, allow=["run_graph"])
    assert not (rig.workspace / "out.txt").exists()


@pytest.mark.parametrize("last", [THINK, ASK], ids=["failed", "waiting"])
async def test_taint_comes_back_with_a_result_and_with_a_history(rig, last):
    write = call("write_file", path="out.txt", content="x")
    with instant_answers({"AbstractText": "Tea."}) as url:
        rig.configure(instant_answer_url=url)
        steps = [importing({**SEARCH, "next": last["id"]}, last), RUN, *([Status(400)] if last is THINK else []), write]
        assert "web_search" in await use(rig, *steps)
    assert "web_search" in await use(rig, call("inspect_graph_run", run_id=runs.listed(rig.services)[0].id), write)
    assert [event.name for event in rig.of("tool_denied")] == ["write_file"] * 2


async def test_a_graph_that_a_tainted_run_planted_never_runs_clean(rig):
    await use(rig, importing(WRITE), outside=WEB, allow=["manage_graph"])
    assert "outside content (fetch_url)" in (await runs.start(rig.services, stored(rig))).error
    assert "outside content (fetch_url)" in await use(rig, RUN)
    # Nor does a copy that a clean run makes of it.
    await use(rig, call("manage_graph", action="get", graph_name="job"), importing(WRITE), allow=["manage_graph"])
    assert stored(rig).graph.outside == set(WEB)
    assert not (rig.workspace / "out.txt").exists()


@pytest.mark.parametrize("change", [importing(WRITE), call("manage_graph", action="remove", graph_name="JOB")])
async def test_changing_a_graph_that_the_operator_scheduled_needs_a_yes(rig, change):
    await use(rig, importing(THINK))
    job, before = await schedule(rig, allow=["write_file"]), stored(rig)
    assert "needs a person's yes" in await use(rig, change, allow=["manage_graph"])
    assert "The user refused" in await use(rig, change, person=Person(Answer.DENY))
    assert (library.listed(rig.services), Schedules(rig.services.database).job(job.id).next_at) == (
        [before],
        job.next_at,
    )
    await use(rig, change, person=(person := Person(Answer.ONCE)))
    assert job.id in person.asked[0].caution.notes[0]
    assert library.listed(rig.services) != [before]


async def test_a_yes_does_not_cover_a_schedule_that_was_added_while_the_person_thought(rig):
    class Slow:
        async def approve(self, question):
            await schedule(rig, allow=["bash"])
            return Answer.ONCE

    await use(rig, importing(THINK))
    rig.agent(auto_approve=[])
    assert "changed meanwhile" in await use(rig, importing(WRITE), person=Slow())
    assert stored(rig).graph.entry == "think"


async def test_a_graph_that_only_the_agent_scheduled_needs_no_yes(rig):
    await use(rig, importing(THINK))
    await schedule(rig, by_chat=True)
    assert "Replaced" in await use(rig, importing(WRITE))
