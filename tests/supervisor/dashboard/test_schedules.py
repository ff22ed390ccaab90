import pytest

from pepe.supervisor.demo.scripted_model import Raw
from pepe.supervisor.graphs.definition import ToolNode
from pepe.supervisor.schedule import history, jobs, watches
from pepe.supervisor.store.flows import Flow, Flows, Step
from pepe.supervisor.store.schedules import Firing, Schedules, Status, Work
from pepe.supervisor.store.watches import Terms
from support.dashboard import HOSTILE
from support.scheduling import graph
from support.waiting import until

pytestmark = pytest.mark.anyio

RARELY = "0 8 29 2 *"


def only(rig):
    (job,) = Schedules(rig.services.database).jobs()
    return job


async def added(rig, panel, work=None, **options):
    agent = rig.services.file.current().agent()
    job = await jobs.add(rig.services, agent, work or Work("prompt", "go\non"), RARELY, **options)
    return await panel.open(f"schedules/{job.id}")


async def ended(rig):
    return await until(
        lambda: next(
            (row for row in history.of(rig.services, only(rig), 1) if row.delivery not in (None, "pending")), None
        )
    )


@pytest.mark.slow
async def test_a_prompt_is_scheduled_run_disabled_and_removed(rig, panel):
    rig.script(HOSTILE)
    given = {"text": "go", "schedule": RARELY, "timezone": "Asia/Tokyo", "deliver": "telegram:1", "allow": "bash"}
    page = await panel.submit(await panel.open("schedules/new"), "schedule", name=HOSTILE, **given)
    assert page.text.count("02-29 08:00 JST") == 3
    assert "no telegram channel" in page.text
    assert "these will be refused" in page.text
    assert only(rig).terms.allow == ["bash"]
    await panel.submit(page, "run")
    row = await ended(rig)
    page = await panel.open(f"schedules/{only(rig).id}")
    assert f"by hand ok failed {HOSTILE}" in page.text
    assert f"/dashboard/traces/{row.run_id}" in page.links
    assert HOSTILE not in page.html + (await panel.open("schedules")).html
    page = await panel.submit(page, "disable")
    assert only(rig).next_at is None
    await panel.submit(page, "enable")
    assert only(rig).next_at
    assert "No schedules yet" in (await panel.submit(page, "remove")).text
    assert (await panel.submit(page, "schedule", name="back")).status == 404


async def test_a_run_counts_as_a_turn_of_the_server(rig, panel):
    rig.script(Raw([], then="hang"))
    rig.configure(server={"max_turns_per_project": 1})
    page = await added(rig, panel, overlap=True)
    assert (await panel.submit(page, "run")).status == 200
    assert (await panel.submit(page, "run")).status == 429
    await until(lambda: [row.status for row in history.of(rig.services, only(rig), 5)] == ["running"])


@pytest.mark.slow
async def test_a_graph_is_scheduled_and_its_lapsed_approval_is_given_again(rig, panel):
    node = ToolNode(id="note", tool="write_file", args={"path": "a.txt", "content": "{{input}}"})
    page = await panel.open(f"schedules/new?work={await graph(rig.services, node)}")
    page = await panel.submit(page, "schedule", schedule=RARELY, allow="write_file")
    assert "which is empty without an input" in page.text
    await graph(rig.services, ToolNode(id="note", tool="write_file", args={"path": "b.txt", "content": "{{input}}"}))
    page = await panel.submit(await panel.open(f"schedules/{only(rig).id}"), "schedule", text="hello")
    assert "has changed since tools were allowed" in page.text
    assert page.value("schedule", "allow") == ""
    await panel.submit(await panel.submit(page, "schedule", allow="write_file"), "run")
    row = await ended(rig)
    assert row.status == "ok"
    assert f"/dashboard/graphs/runs/{row.run_id}" in (await panel.open(f"schedules/{only(rig).id}")).links


async def test_a_flow_is_scheduled_unless_it_is_gone(rig, panel):
    agent, store = rig.services.file.current().agent(), Flows(rig.services.database)
    await store.save(Flow("f1", agent.project.id, agent.id, "tidy", (Step("list_dir", {}),), (), 0), overwrite=False)
    page = await panel.open("schedules/new?work=f1")
    assert "The flow tidy" in (await panel.submit(page, "schedule", schedule=RARELY)).text
    await store.remove("f1")
    assert (await panel.submit(page, "schedule", schedule=RARELY)).status == 404
    assert "Its flow has been removed." in (await panel.open(f"schedules/{only(rig).id}")).text


@pytest.mark.slow
async def test_a_wrong_value_is_explained_beside_its_field(rig, panel):
    pages, before = [await added(rig, panel), await panel.open("schedules/new")], only(rig)
    wrong = [
        *(("schedule", text) for text in ("0 24 * * *", "0 0 31 2 *", "", "1," * 300)),
        *(("deliver", text) for text in ("pigeon:1", "telegram:x", "telegram/none:1")),
        *(("text", text) for text in (" ", "x" * 100_001)),
        ("timezone", "Mars/Base"),
        ("name", "n" * 101),
        ("model", "gone"),
        ("allow", "watch"),
    ]
    for page in pages:
        for field, value in wrong:
            refused = await panel.submit(page, "schedule", **{"text": "go", "schedule": "@daily", field: value})
            assert (refused.status, list(refused.errors), refused.value("schedule", field)) == (422, [field], value)
    assert only(rig) == before


async def test_an_edit_writes_only_what_was_changed(rig, panel):
    page, before = await added(rig, panel, name="one", timezone="Asia/Tokyo"), only(rig)
    assert "Nothing was changed." in (await panel.submit(page, "schedule")).text
    assert only(rig) == before
    await jobs.edit(rig.services, before, jobs.Edit(name="two"))
    assert "meanwhile to “two”" in (await panel.submit(page, "schedule", name="three")).error("name")
    await panel.submit(page, "schedule", text="anew", timezone="")
    assert (only(rig).name, only(rig).terms.work.text, only(rig).timezone) == ("two", "anew", "UTC")


async def test_the_history_is_paged_and_outlives_the_agent(rig, panel):
    rig.configure(agents={"assistant": {}})
    await added(rig, panel)
    for _ in range(21):
        await Schedules(rig.services.database).begin(only(rig), Firing(only(rig).id, 0, None, 1, 2, Status.OK))
    rig.configure(agents={"assistant": None, "other": {}})
    page = await panel.open(f"schedules/{only(rig).id}")
    assert (page.text.count("by hand"), "?page=2" in page.links, "schedule" in page.forms) == (20, True, False)
    assert "#1, by hand" in (await panel.open(f"schedules/{only(rig).id}?page=2")).text
    assert "no agent" in (await panel.open("schedules")).text


async def test_a_watch_is_paused_resumed_and_cancelled(rig, panel):
    rig.script(Raw([], then="hang"))
    watch = await watches.add(rig.services, rig.services.file.current().agent(), Terms(HOSTILE, check_prompt="Yet?"))
    page = first = await panel.open("schedules")
    assert HOSTILE in page.text
    for verb, status in (("pause", "paused"), ("resume", "pending"), ("cancel", "cancelled")):
        page = await panel.submit(page, f"{watch.id}/{verb}")
        assert f"Watch {watch.id} is {status}." in page.text
    assert "cannot be paused" in (await panel.submit(first, "pause")).text


async def test_a_masked_secret_is_not_saved_over_the_real_one(rig, panel):
    rig.services.secrets.learn(secret := "hunter2-hunter2")
    page = await added(rig, panel, Work("prompt", f"use {secret}"))
    page = await panel.submit(page, "schedule", text=page.value("schedule", "text") + " now")
    assert ("stands for a secret" in page.error("text"), page.value("schedule", "text")) == (True, "use [secret] now")
    assert only(rig).terms.work.text == f"use {secret}"
    await panel.submit(page, "schedule", text="use none")
    assert only(rig).terms.work.text == "use none"
