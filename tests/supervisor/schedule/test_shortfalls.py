"""What goes wrong with a schedule is said beforehand, and never recorded as `ok`."""

import pytest

from pepe.supervisor import agents
from pepe.supervisor.config.agents import save_agent
from pepe.supervisor.config.view import Scope
from pepe.supervisor.demo.scripted_model import Status, call
from pepe.supervisor.graphs import runs
from pepe.supervisor.graphs.definition import AgentNode, ParallelNode, ToolNode, VerifierNode
from pepe.supervisor.schedule import foresight, history, jobs
from pepe.supervisor.schedule.attempt import CUT_SHORT
from pepe.supervisor.schedule.firing import MOST_DENIALS
from pepe.supervisor.store.flows import Flow, Flows, Step
from pepe.supervisor.store.schedules import Work
from pepe.supervisor.turn.request import Stop
from support.rig import said
from support.scheduling import Clockwork, graph

pytestmark = pytest.mark.anyio

SEARCH = ToolNode(id="search", tool="web_search", args={"query": "tea"}, next="write")


@pytest.fixture
def clock(rig):
    rig.agent()
    return Clockwork(rig.services)


async def scheduled(clock, *nodes, **options):
    return await clock.add(work=Work("graph", id=await graph(clock.services, *nodes)), **options)


def warned(clock, job):
    return list(foresight.warnings(clock.services, job))


def rewordings(count):
    return [call("write_file", path=f"{number}.txt", content="x") for number in range(count)]


def test_every_stop_but_an_answer_has_a_note():
    assert set(CUT_SHORT) == set(Stop) - {Stop.ANSWERED}


async def test_a_goal_that_was_not_met_is_not_ok(rig, clock):
    goal = call("goal", action="set", objective="Write a poem", criteria="It rhymes")
    rig.script(goal, *["prose", '{"met": false, "feedback": "Add a rhyme."}'] * 10)
    row = await history.run_now(rig.services, await clock.add(allow=["goal"]))
    assert (row.status, list(row.report.notes)) == ("incomplete", [CUT_SHORT[Stop.GOAL_BLOCKED]])


@pytest.mark.parametrize("kind", ["prompt", "graph"])
async def test_a_model_that_rewords_a_refused_call_is_stopped(rig, clock, kind):
    rig.script(*rewordings(3 * MOST_DENIALS), "gave up")
    job = await (clock.add() if kind == "prompt" else scheduled(clock, AgentNode(id="a", prompt="go")))
    await clock.tick(60)
    (row,) = clock.rows(job)
    assert (row.status, row.delivery, row.report.denied) == ("failed", "delivered", MOST_DENIALS)
    assert f"{MOST_DENIALS} refused tool calls" in row.report.text
    assert f"pepe cron allow {job.id} write_file" in row.report.notes[0]
    assert len(rig.model.requests) <= MOST_DENIALS + 1
    if kind == "graph":
        assert runs.find(rig.services, row.run_id).status == "cancelled"


async def test_refusals_in_different_nodes_do_not_add_up_to_a_stop(rig, clock):
    rig.script(*[rewordings(MOST_DENIALS - 1), "did without"] * 2)
    job = await scheduled(clock, AgentNode(id="a", prompt="go", next="b"), AgentNode(id="b", prompt="go"))
    row = await history.run_now(rig.services, job)
    assert (row.status, row.report.denied) == ("incomplete", 2 * MOST_DENIALS - 2)


@pytest.mark.parametrize(("mended", "status"), [(False, "incomplete"), (True, "ok")])
async def test_a_tool_nodes_error_counts_unless_a_later_visit_works(rig, clock, mended, status):
    def mend(body):
        if mended:
            (rig.workspace / "data.txt").write_text("there")
        return "again"

    rig.script(mend, "enough")
    read = ToolNode(id="read", tool="read_file", args={"path": "data.txt"}, next="check")
    check = VerifierNode(id="check", prompt="{{read}}", verdicts={"again": "read", "enough": "end"})
    row = await history.run_now(rig.services, await scheduled(clock, read, check))
    assert row.status == status
    assert list(row.report.notes) == ([] if mended else ["Node read: read_file failed: 'data.txt' does not exist."])


async def test_a_parallel_task_that_failed_is_noted(rig, clock):
    rig.script(*[lambda body: Status(400, "no such thing") if said(body)[0] == "bad" else "fine"] * 2)
    row = await history.run_now(rig.services, await scheduled(clock, ParallelNode(id="p", tasks=("good", "bad"))))
    assert row.status == "incomplete"
    assert row.report.notes[0].startswith("Node p: a task failed:")
    assert "no such thing" in row.report.notes[0]


@pytest.mark.parametrize(("outside", "status"), [([], "ok"), (["web_search"], "failed")])
async def test_a_flow_scheduled_after_outside_content_has_no_pre_approval(rig, clock, outside, status):
    rig.agent(auto_approve=["write_file"])
    agent, step = rig.services.file.current().agent(), Step("write_file", {"path": "out.txt", "content": "x"})
    await Flows(rig.services.database).save(Flow("f", agent.project.id, agent.id, "f", (step,), (), 0), overwrite=False)
    job = await clock.add(work=Work("flow", id="f"), by_chat=True, outside=outside)
    assert ["made after reading outside content" in text for text in warned(clock, job)] == [True] * len(outside)
    assert (await history.run_now(rig.services, job)).status == status
    assert (rig.workspace / "out.txt").exists() == (not outside)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (ToolNode(id="write", tool="write_file", args={"path": "a", "content": "{{search}}"}), "tool node: write."),
        (AgentNode(id="write", prompt="{{search}}"), "reaches write, so there these will be refused: write_file."),
    ],
)
async def test_a_graphs_one_warning_names_the_node_and_the_command_that_ends_it(rig, clock, write, expected):
    rig.agent(auto_approve=["write_file"])
    job = await scheduled(clock, SEARCH, write)
    (warning,) = warned(clock, job)
    assert expected in warning
    assert f"`pepe cron allow {job.id} write_file`" in warning
    assert warned(clock, await jobs.allow(rig.services, job, ["write_file"])) == []


async def test_a_graph_is_warned_of_the_taint_of_the_chat_that_scheduled_it(rig, clock):
    rig.agent(auto_approve=["write_file"])
    write = ToolNode(id="write", tool="write_file", args={"path": "a", "content": "x"})
    assert warned(clock, await scheduled(clock, write)) == []
    assert "tool node: write." in warned(clock, await scheduled(clock, write, outside=["web_search"]))[0]


async def test_a_graph_of_models_alone_is_warned_of_their_tools_but_not_of_those_it_lacks(rig, clock):
    rig.agent(tools=["write_file", "run_graph"])
    (warning,) = warned(clock, await scheduled(clock, AgentNode(id="a", prompt="go")))
    assert "refused: write_file." in warning


async def test_a_schedule_of_the_stand_in_is_warned_that_it_can_be_lost(rig):
    rig.configure(projects={"acme": {}})
    clock = Clockwork(rig.services)
    job = await jobs.add(rig.services, rig.services.file.current().agent(None, "acme"), Work("prompt", "go"), "@daily")
    assert "`pepe agent add acme/assistant`" in warned(clock, job)[0]
    save_agent(rig.services.file, "acme/assistant", {}, all_tools=())
    assert not any("pepe agent add" in text or "removed" in text for text in warned(clock, job))


@pytest.mark.parametrize("removed", ["agent", "project"])
async def test_a_removed_owners_schedule_is_named_until_removed_and_no_namesake_inherits_it(rig, clock, removed):
    rig.script("done")
    file = rig.services.file
    agents.add_project(file, "acme")
    save_agent(file, "acme/a", {}, all_tools=())
    old = await clock.add(agent="acme/a", name="news")
    if removed == "agent":
        agents.remove_agent(file, "acme/a")
    else:
        agents.remove_project(file, "acme", force=True)
        agents.add_project(file, "acme")
    save_agent(file, "acme/a", {}, all_tools=())
    (before,) = foresight.findings(rig.services)
    assert f"`pepe cron remove {old.id}`" in before
    await clock.tick(60)
    assert (clock.statuses(old), rig.model.requests) == (["failed"], [])
    assert foresight.findings(rig.services) == [before]
    assert jobs.find(rig.services, Scope(), "news").id == old.id
    new = await clock.add(agent="acme/a", name="news")
    assert jobs.find(rig.services, Scope(), "news").id == new.id
