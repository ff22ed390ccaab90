import asyncio

import pytest
from playwright.async_api import expect

from pepe.supervisor.demo.scripted_model import Raw
from pepe.supervisor.graphs import library, runs
from pepe.supervisor.graphs.values import MOST_CHARACTERS
from support.dashboard import HOSTILE
from support.graph_runs import TARGET, bash, imported, inbox, node, path, started
from support.waiting import until

pytestmark = pytest.mark.anyio

ASK = node("ask", "human", "write", ask="Which colour?")
WRITE = node("write", "agent", prompt="Paint it {{ask}}")


@pytest.fixture(autouse=True)
def _agent(rig):
    rig.agent(tools=["bash"], auto_approve=["bash"])


async def reaches(rig, run_id, status):
    return await until(lambda: (run := runs.find(rig.services, run_id)).status == status and run)


async def cut_off(rig, going):
    """Stops it in the middle of its command."""
    marker, task = rig.workspace / "began", asyncio.create_task(going)
    await until(marker.exists)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    marker.unlink()
    return runs.listed(rig.services)[0]


SLOW = bash("act", "test -e quick && echo again && exit; touch began; exec sleep 60")


@pytest.mark.slow
async def test_a_question_is_answered_in_the_browser_and_the_run_finishes(rig, tab):
    rig.script("It is **green** now.")
    await started(rig, ASK, WRITE)
    await tab.get_by_role("link", name="Graphs").click()
    await expect(tab.get_by_text("Which colour?")).to_be_visible()
    await tab.get_by_label("Your answer").fill("green")
    await tab.get_by_role("button", name="Answer").click()
    await expect(tab.locator("#state")).to_have_text("done")
    await expect(tab.locator("#asking")).to_contain_text("It is green now.")
    await expect(tab.locator(".edge.taken")).to_have_count(3)
    await tab.get_by_role("link", name="Trace 1 of step 2").click()
    await expect(tab.get_by_role("heading", level=1)).to_have_text("Paint it green")


@pytest.mark.slow
async def test_an_answered_run_goes_on_in_the_server_and_is_delivered(rig, panel, monkeypatch):
    rig.script("Painted.")
    told = inbox(monkeypatch)
    run = await started(rig, node("ask", "human", "write", ask=HOSTILE), WRITE, deliver=TARGET)
    page = await panel.open("graphs")
    assert HOSTILE in page.text
    empty = await panel.submit(page, run.id, answer="  ")
    assert (empty.status, empty.error("answer")) == (422, "This cannot be empty.")
    assert "Your answer is taken." in (await panel.submit(empty, run.id, answer="red")).text
    await until(lambda: told[-1] == "Painted.")
    assert "No question is waiting" in (await panel.open("graphs")).text


async def test_a_stale_answer_is_not_taken_for_the_next_question_and_is_not_lost(rig, panel):
    run = await started(rig, ASK, node("write", "human", ask="Delete everything?"))
    page = await panel.open("graphs")
    await runs.resume(rig.services, run.id, "blue")
    late = await panel.submit(page, run.id, answer="yes, red")
    assert (late.status, late.value(run.id, "answer"), path(rig, run)) == (409, "", ["ask"])
    for words in ("Your answer was not used", "yes, red", "Delete everything?"):
        assert words in late.text
    await runs.cancel(rig.services, run.id)
    assert "already over" in (await panel.submit(late, run.id, answer="no")).text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("decision", "status", "output"),
    [("retry", "done", "again"), ("skip", "done", "by hand"), ("cancel", "cancelled", "")],
)
async def test_a_node_that_was_cut_off_is_decided_on(rig, panel, decision, status, output):
    run = await cut_off(rig, started(rig, SLOW))
    stale = await panel.open("graphs")
    await cut_off(rig, runs.resume(rig.services, run.id, "retry"))
    (rig.workspace / "quick").touch()
    form, typed = (run.id, {"answer": "by hand"}) if decision == "skip" else ("/decide", {"decision": decision})
    assert (await panel.submit(stale, form, **typed)).status == 409
    assert (await panel.submit(await panel.open("graphs"), form, **typed)).status == 200
    assert output in ((await reaches(rig, run.id, status)).output or "")


@pytest.mark.slow
async def test_a_run_is_started_as_a_turn_of_the_server_and_cancelled(rig, served, panel):
    rig.script(Raw([], then="hang"))
    stored = await imported(rig, node("write", "agent", prompt="About {{input}}"))
    page = await panel.open(f"graphs/{stored.id}")
    for field, value in (("allow", "bosh"), ("deliver", "nowhere"), ("input", "x" * (MOST_CHARACTERS + 1))):
        wrong = await panel.submit(page, "start", **{"input": "tea", field: value})
        assert (wrong.status, list(wrong.errors), wrong.value("start", field)) == (422, [field], value)
    assert runs.listed(rig.services) == []
    running = await panel.submit(page, "start", input="tea", allow="bash")
    (request,) = await until(lambda: rig.model.requests)
    assert "About tea" in request["messages"][1]["content"]
    assert (served.site.turns.running.total, runs.listed(rig.services)[0].allow) == (1, ("bash",))
    rig.configure(server={"max_turns_per_project": 1})
    assert "which is its limit" in (await panel.submit(page, "start", input="more")).text
    assert "Cancelled." in (await panel.submit(running, "/cancel")).text
    await served.site.turns.finished()
    assert (await panel.submit(running, "/cancel")).status == 409
    await library.remove(rig.services, stored)
    assert (await panel.submit(page, "start")).status == 404
    assert "cancelled" in (await panel.open(running.response.url.path)).text


async def test_the_path_marks_loops_and_the_current_node(rig, panel):
    rig.script("One", "fail", "Two", "pass")
    check = node("check", "verifier", prompt="{{draft}}", verdicts={"pass": "ask", "fail": "draft", "drop": "end"})
    run = await started(rig, node("draft", "agent", "check", prompt="Go"), check, node("ask", "human", ask="Well?"))
    page = await panel.open(f"graphs/runs/{run.id}")
    taken = {(given["data-from"], given["data-to"]) for _, given in page.tags if "data-from" in given}
    assert taken == {("start", "draft"), ("draft", "check"), ("check", "draft"), ("check", "ask")}
    assert [given["data-node"] for _, given in page.tags if "current" in given.get("class", "")] == ["ask"]
    traces = [link for link in page.links if link.startswith("/dashboard/traces/")]
    assert [(await panel.open(link)).status for link in traces] == [200] * 4


async def test_a_report_that_failed_is_sent_again(rig, panel, monkeypatch):
    rig.script("Painted.")
    run = await started(rig, node("write", "agent", prompt="Go"), deliver=TARGET)
    page, told = await panel.open(f"graphs/runs/{run.id}"), inbox(monkeypatch)
    assert f"{TARGET} was not told" in page.text
    assert f"delivered to {TARGET}" in (await panel.submit(page, "/decide")).text
    assert told == ["Painted."]
