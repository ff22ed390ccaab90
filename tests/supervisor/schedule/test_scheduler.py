import asyncio
import logging
import time
from dataclasses import replace

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor import agents
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import Raw, Status, call
from pepe.supervisor.graphs import runs
from pepe.supervisor.graphs.definition import AgentNode, HumanNode, ToolNode
from pepe.supervisor.schedule import firing, foresight, history, jobs
from pepe.supervisor.schedule.timetable import Timetable
from pepe.supervisor.store import schedules
from pepe.supervisor.store.flows import Flow, Flows, Step
from pepe.supervisor.store.schedules import Work
from support.graph_runs import channel
from support.metrics import Scraped
from support.rig import said
from support.scheduling import NOON, Clockwork, at, graph
from support.waiting import until

pytestmark = pytest.mark.anyio

HANG = Raw([], then="hang")
WRITE = call("write_file", path="out.txt", content="x")


@pytest.fixture
async def clock(rig):
    yield (made := Clockwork(rig.services))
    await made.cancel()


@pytest.fixture
def sent(monkeypatch):
    """A channel's messages. It hangs once if the list starts with None."""
    texts = []

    async def send(text):
        if texts == [None]:
            texts.clear()
            await asyncio.Event().wait()
        texts.append(text)

    channel(monkeypatch, send, "slack")
    return texts


async def test_two_supervisors_and_a_clock_that_goes_back_run_each_due_time_once(rig, clock):
    rig.script(*["done"] * 3)
    job = await clock.add()
    async with supervisor(ConfigFile(rig.home)) as services:
        other = Clockwork(services)
        for seconds in (59, 60, 61, 120, 10):
            await asyncio.gather(clock.tick(seconds), other.tick(seconds))
        await jobs.disable(services, job)
        await jobs.enable(services, job, NOON + 10)
        for seconds in (60, 120, 180):
            await asyncio.gather(other.tick(seconds), clock.tick(seconds))
    assert [(row.due_at - NOON, row.status) for row in clock.rows(job)] == [(60, "ok"), (120, "ok"), (180, "ok")]
    assert [len(said(request)) for request in rig.model.requests] == [1, 1, 1]


@pytest.mark.parametrize(
    ("change", "schedule", "expected"),
    [
        ("2030-03-31T01:00Z", "30 2 * * *", ["03:00 CEST"]),
        ("2030-03-31T01:00Z", "30 * * * *", ["01:30 CET", "03:30 CEST"]),
        ("2030-10-27T01:00Z", "30 2 * * *", ["02:30 CEST"]),
        ("2030-10-27T01:00Z", "30 * * * *", ["02:30 CEST", "02:30 CET"]),
    ],
)
async def test_two_supervisors_that_restart_through_a_change_of_the_clock_run_each_time_once(
    rig, clock, change, schedule, expected
):
    rig.script(*["done"] * 8)
    clock.now = at(change) - 3600
    job = await clock.add(schedule, timezone="Europe/Berlin")
    for minutes in (-31, -30, -29, 0, 1, 30, 31, 60):
        async with supervisor(ConfigFile(rig.home)) as one, supervisor(ConfigFile(rig.home)) as other:
            await asyncio.gather(*(Clockwork(each).tick(at(change) + 60 * minutes - NOON) for each in (one, other)))
    shown = [(f"{jobs.timetable(job).local(row.due_at):%H:%M %Z}", row.status) for row in clock.rows(job)]
    assert shown == [(due, "ok") for due in expected]
    assert len(rig.model.requests) == len(expected)


async def test_an_outage_of_years_costs_a_few_steps_and_is_caught_up_once(rig, clock, monkeypatch):
    rig.script("done")
    job, asked, after = await clock.add(), [], Timetable.after
    monkeypatch.setattr(Timetable, "after", lambda table, moment: asked.append(moment) or after(table, moment))
    await clock.tick(years := 3650 * 86_400 + 30)
    assert [(row.due_at - NOON, row.status) for row in clock.rows(job)] == [(60, "missed"), (years - 30, "ok")]
    assert len(asked) < 15


async def test_a_time_past_the_grace_period_is_recorded_and_reported(clock, sent):
    job = await clock.add("0 13 * * *", deliver="slack:C123")
    clock.now += 3 * 3600
    assert clock.rows(job) == []
    await clock.tick(3 * 3600)
    assert clock.statuses(job) == ["missed"]
    assert "Missed Mon 2030-01-07 13:00 UTC:" in sent[0]
    assert clock.store.job(job.id).next_at == NOON + 25 * 3600


async def test_enabling_catches_nothing_up_and_moves_no_enabled_schedule(clock):
    job = await clock.add()
    assert (await jobs.enable(clock.services, job, NOON + 600)).next_at == NOON + 60
    await jobs.disable(clock.services, job)
    await clock.tick(300)
    await jobs.enable(clock.services, job, NOON + 601)
    await clock.tick(602)
    assert clock.rows(job) == []


@pytest.mark.parametrize(("overlap", "second"), [(False, "skipped"), (True, "running")])
async def test_runs_overlap_only_if_asked(rig, clock, overlap, second):
    rig.script(HANG, HANG)
    job = await clock.add(overlap=overlap)
    await clock.look(60)
    await clock.look(120)
    assert clock.statuses(job) == ["running", second]


async def test_a_busy_project_holds_up_only_itself(rig, clock):
    rig.script(*[HANG] * 3)
    rig.configure(projects={"acme": {}}, agents={"acme/a": {}}, schedules={"max_running_per_project": 2})
    many, own = [await clock.add(agent="acme/a") for _ in range(4)], await clock.add("2 * * * *")
    await clock.look(60)
    await clock.look(120)
    assert sum(clock.statuses(job).count("running") for job in many) == 2
    assert clock.statuses(own) == ["running"]


async def test_a_project_has_a_limit_and_a_history_a_length(rig, clock, monkeypatch):
    monkeypatch.setattr(schedules, "KEPT_RUNS", 2)
    rig.script(*["done"] * 4)
    rig.configure(schedules={"max_per_project": 1})
    job = await clock.add()
    with pytest.raises(UsageError, match="max_per_project"):
        await clock.add()
    for minute in range(1, 5):
        await clock.tick(60 * minute)
    assert [row.number for row in clock.rows(job)] == [3, 4]


async def test_a_failure_is_delivered_and_a_failed_delivery_keeps_the_result(rig, clock, sent):
    rig.script(Status(400, "no such thing"), "the news")
    failing, lost = await clock.add(deliver="slack:C123"), await clock.add(deliver="telegram:123456789")
    row = await history.run_now(rig.services, failing)
    assert (row.status, row.delivery) == ("failed", "delivered")
    assert "failed" in sent[0]
    assert "no such thing" in sent[0]
    row = await history.run_now(rig.services, lost)
    assert (row.status, row.delivery, row.report.text) == ("ok", "failed", "the news")
    assert "no telegram channel" in row.delivery_error


async def test_what_a_stop_cut_off_is_delivered_by_the_next_look(rig, clock, sent):
    rig.script("the news", HANG)
    job = await clock.add("1,5 * * * *", deliver="slack:C123")
    sent.append(None)
    await clock.look(60)
    await until(lambda: not sent)
    await clock.cancel()
    await clock.tick(62)
    await clock.look(300)
    await until(lambda: len(rig.model.requests) == 2)
    await clock.cancel()
    await clock.tick(302)
    assert [(row.status, row.delivery) for row in clock.rows(job)] == [
        ("ok", "delivered"),
        ("interrupted", "delivered"),
    ]
    assert sent[0] == "the news"
    assert "was interrupted" in sent[1]
    assert len(sent) == 2


async def test_refusals_are_foreseen_counted_and_lifted_by_the_command_that_they_name(rig, clock):
    rig.script([WRITE] * 3, "gave up", WRITE, "written")
    rig.agent(tools=["write_file", "schedule_task"])
    job = await clock.add()
    remedy = f"`pepe cron allow {job.id} write_file`"
    assert [remedy in text for text in foresight.warnings(rig.services, job)] == [True]
    assert remedy in foresight.findings(rig.services)[1]
    row = await history.run_now(rig.services, job)
    assert (row.status, row.report.denied, len(row.report.notes)) == ("incomplete", 3, 1)
    assert remedy in row.report.notes[0]
    assert "pepe run" not in row.report.notes[0]
    job = await jobs.allow(rig.services, job, ["write_file"])
    assert list(foresight.warnings(rig.services, job)) == []
    assert (await history.run_now(rig.services, job)).status == "ok"
    assert (rig.workspace / "out.txt").exists()


async def test_a_peer_has_no_scheduling_tool_and_its_refusal_shows(rig, clock):
    rig.script(call("send_to_agent", to="peer", message="write"), WRITE, "could not", "done")
    rig.configure(agents={"assistant": {"can_message": ["peer"]}, "peer": {}})
    row = await history.run_now(rig.services, await clock.add(allow=["write_file"]))
    offered = {tool["function"]["name"] for request in rig.model.requests for tool in request["tools"]}
    assert "write_file" in offered
    assert not offered & {"schedule_task", "watch"}
    assert row.status == "incomplete"
    assert "pepe agent add peer" in row.report.notes[0]
    assert "cron allow" not in row.report.notes[0]


async def test_a_run_that_ends_at_a_limit_is_not_ok(rig, clock):
    rig.script(call("list_dir", path="."), "so far")
    rig.agent(max_iterations=1)
    row = await history.run_now(rig.services, await clock.add())
    assert row.status == "incomplete"
    assert "max_iterations" in row.report.notes[0]


async def test_a_schedule_follows_a_rename_and_stops_with_its_agent(rig, clock):
    rig.script("done")
    rig.configure(agents={"assistant": {}, "old": {}})
    job = await clock.add(agent="old")
    agents.rename_agent(rig.services.file, "old", "new")
    await clock.tick(60)
    agents.remove_agent(rig.services.file, "new")
    await clock.tick(120)
    await clock.tick(180)
    assert clock.statuses(job) == ["ok", "failed"]
    with pytest.raises(UsageError, match="has been removed"):
        await jobs.enable(rig.services, job)


async def test_a_zone_that_is_gone_holds_up_no_other_schedule(rig, clock):
    rig.script("done")
    good = await clock.add()
    await clock.store.add(bad := replace(good, id="cron_bad", timezone="Gone/Away", next_at=NOON), 9, 9)
    await clock.tick(60)
    assert (clock.statuses(bad), clock.statuses(good)) == (["failed"], ["ok"])


async def test_a_flow_runs_with_its_approval_and_no_model(rig, clock):
    agent, step = rig.services.file.current().agent(), Step("write_file", {"path": "out.txt", "content": "x"})
    await Flows(rig.services.database).save(Flow("f", agent.project.id, agent.id, "f", (step,), (), 0), overwrite=False)
    bare, allowed = [await clock.add(work=Work("flow", id="f"), allow=allow) for allow in ([], ["write_file"])]
    await clock.tick(60)
    assert (clock.statuses(bare), clock.statuses(allowed)) == (["failed"], ["ok"])
    assert firing.message(bare, clock.rows(bare)[0]).count("pepe cron allow") == 1
    assert (rig.workspace / "out.txt").read_text() == "x"


async def test_a_graph_that_waits_says_so_and_its_row_follows_it(rig, clock, sent):
    rig.script(WRITE, "published")
    ask = HumanNode(id="ask", ask="Publish {{input}}?", next="go")
    work = Work("graph", "Q3", await graph(rig.services, ask, AgentNode(id="go", prompt="{{ask}}")))
    job = await clock.add("1 * * * *", work, deliver="slack:C123")
    await clock.tick(60)
    await clock.tick(62)
    (row,) = clock.rows(job)
    assert row.status == "waiting_human"
    assert clock.store.moved_on() == []
    assert len(sent) == 1
    assert "Publish Q3?" in sent[0]
    assert f"pepe graph resume {row.run_id}" in sent[0]
    await runs.resume(rig.services, row.run_id, "yes")
    assert [(row.status, row.report.denied) for row in clock.rows(job)] == [("incomplete", 1)]
    await clock.tick(64)
    await clock.tick(66)
    assert len(sent) == 2
    assert "published" in sent[1]


async def test_a_graphs_run_is_found_though_a_crash_kept_its_id_from_the_row(rig, clock):
    job = await clock.add(work=Work("graph", id=await graph(rig.services, HumanNode(id="ask", ask="Well?"))))
    await history.run_now(rig.services, job)
    row = await history.run_now(rig.services, job)
    assert await clock.store.update(replace(row, status="running", run_id=None, ended_at=None))
    found = clock.rows(job)[-1]
    assert (found.status, found.run_id) == ("waiting_human", row.run_id)


async def test_approvals_lapse_when_the_graph_is_rewritten(rig, clock):
    def writing(path):
        return ToolNode(id="w", tool="write_file", args={"path": path, "content": "x"})

    job = await clock.add(work=Work("graph", id=await graph(rig.services, writing("a"))), allow=["write_file"])
    assert (await history.run_now(rig.services, job)).status == "ok"
    await graph(rig.services, writing("b"))
    assert "has changed" in " ".join(foresight.warnings(rig.services, job))
    assert (await history.run_now(rig.services, job)).status == "failed"
    assert not (rig.workspace / "b").exists()
    job = await jobs.allow(rig.services, job, ["write_file"])
    assert (await history.run_now(rig.services, job)).status == "ok"


@pytest.mark.slow
async def test_a_server_fires_counts_and_logs_no_text(rig, served, clock, caplog):
    caplog.set_level(logging.INFO, "pepe")
    rig.script("private words")
    clock.now = time.time() - 60
    job = await clock.add(f"{time.gmtime(clock.now + 60).tm_min} * * * *")
    await until(lambda: [row.delivery for row in clock.rows(job)] == ["delivered"])
    await served.site.turns.finished()
    scraped = Scraped(await served.client.get("/metrics"))
    assert scraped("pepe_schedule_runs_total", agent="assistant", kind="prompt", outcome="ok") == 1
    assert scraped("pepe_schedule_deliveries_total", provider="log", outcome="delivered") == 1
    assert scraped("pepe_schedule_delay_seconds_count", project="default") == 1
    assert [record.schedule for record in caplog.records if record.msg == "schedule ended"] == [job.id]
    assert "private" not in str([vars(record) for record in caplog.records])
    assert foresight.is_served(rig.services)
