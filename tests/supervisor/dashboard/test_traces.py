import asyncio
import dataclasses
import re

import pytest

from pepe.protocol import events
from pepe.supervisor.dashboard.pages import traces_events
from pepe.supervisor.demo.scripted_model import Raw, Status, call
from pepe.supervisor.store.traces import Trace
from support.dashboard import HOSTILE
from support.waiting import until

pytestmark = pytest.mark.anyio


async def stored(rig, id_, *happened, at=1.0, source="cli", outcome="ok", agent=None):
    traces, agent = rig.services.traces, rig.services.file.current().agent(agent)
    traces.begin(Trace(id_, agent.project.id, agent.id, agent.handle, source, None, f"prompt {id_}", at))
    for position, event in enumerate(happened, 1):
        traces.add(id_, position, position * 10.0, event if isinstance(event, dict) else event.to_json())
    await traces.finish(id_, 5.0, outcome, None)


def listed(page):
    return [link.rpartition("/")[2] for link in page.links if link.startswith("/dashboard/traces/")]


def live(page):
    return any("data-live" in given for _, given in page.tags)


async def test_the_list_is_filtered_and_its_pages_keep_the_filters(rig, panel):
    assert "No runs yet" in (await panel.open("traces")).text
    rig.configure(agents={"assistant": {}, "other": {}})
    for number in range(60):
        await stored(rig, f"r{number}", at=number, source="api", agent="assistant")
    await stored(rig, "odd", at=0.5, outcome="error", agent="other")
    other = rig.services.file.current().agent("other")
    for query in (f"agent={other.id}", "source=cli", "outcome=error", f"project={other.project.id}&outcome=error"):
        assert listed(await panel.open(f"traces?{query}")) == ["odd"]
    for query in ("project=gone", "source=api&outcome=error", "page=9"):
        assert "No run matches" in (await panel.open(f"traces?{query}")).text
    first = await panel.open("traces?source=api")
    (onward,) = [given["href"] for _, given in first.tags if given.get("rel") == "next"]
    assert listed(first) + listed(await panel.open(f"traces{onward}")) == [f"r{n}" for n in reversed(range(60))]
    assert [given["value"] for tag, given in first.tags if tag == "option"][-7:-5] == ["api", "cli"]


async def test_a_real_run_shows_its_failover_denial_result_tokens_and_cost(rig, panel):
    rig.script(*[Status(503, "busy", {"Retry-After": "0"})] * 9, fallbacks=["spare"])
    rig.script([call("read_file", path="a"), call("bash", command="rm a")], "All read.", name="spare", input_price=90)
    rig.configure(default_model="main", models={"spare": {"output_price": 90}})
    rig.agent(tools=["read_file", "bash"])
    (rig.workspace / "a").write_text("what the file holds")
    await rig.run("Read it")
    (trace,) = rig.services.traces.latest(1)
    page, spent = await panel.open(f"traces/{trace.id}"), rig.of("usage")
    for words in ("From main to spare", "what the file holds", 'bash {"command": "rm a"} denied', "All read."):
        assert words in page.text
    tokens = sum(event.input_tokens + event.output_tokens for event in spent)
    for shown in (page, await panel.open("traces")):
        assert f" {tokens:,}" in shown.text
        assert float(re.search(r"([\d.]+) USD", shown.text)[1]) == pytest.approx(tokens * 90 / 1e6, abs=1e-4)
    assert "no result" not in page.text
    assert not live(page)


@pytest.mark.parametrize("type_", events.OBSERVABLE)
def test_every_type_of_event_has_a_rendering_that_shows_its_texts(type_):
    (kind,) = [
        kind for kind in events.Event.__subclasses__() if kind.type == type_ and kind.__module__ == events.__name__
    ]
    values = {
        one.name: {int: 7, float: 7.0, bool: True}.get(one.type, f"<{one.name}>") for one in dataclasses.fields(kind)
    }
    row = traces_events.RENDERINGS[type_](kind(**values).to_json())
    shown = " ".join([row.title, *(text.text for text in row.texts)]).replace("_", " ")
    texts = [value for name, value in values.items() if name not in ("id", "run_id", "agent", "status")]
    assert [text for text in texts if isinstance(text, str) and text.replace("_", " ") not in shown] == []


async def test_unknown_events_show_and_texts_stay_text(rig, panel):
    known = events.Assistant(f"**Bold**\n\n{HOSTILE}"), events.Hop(HOSTILE, "child"), events.Notice(HOSTILE)
    await stored(rig, "r", {"type": "teleported", "where": "Lisbon"}, {"type": "usage", "units": 4711}, *known)
    page = await panel.open("traces/r")
    for words in ("teleported", "Lisbon", "4711", HOSTILE):
        assert words in page.text
    assert "<strong>Bold</strong>" in page.html
    assert "/dashboard/traces/child" in page.links
    assert not [given for tag, given in page.tags if "onerror" in given or (tag == "script" and "src" not in given)]
    assert (await panel.open("traces/child")).status == 404


def test_bars_lie_where_their_time_was_spent():
    happened = [
        (200, events.Usage("m", 1, 1)),
        (200, events.ToolCall("a", "slow", "{}")),
        (300, events.ToolCall("b", "quick", "{}")),
        (400, events.ToolResult("b", "quick", "B", False, 100)),
        (1000, events.ToolResult("a", "slow", "A", False, 800)),
    ]
    rows = traces_events.rows([{"at_ms": at, **event.to_json()} for at, event in happened], 1, 0, str)
    assert [traces_events.Axis(0, 1000).bar(row) for row in rows] == [(0, 20), (20, 80), (30, 10)]
    assert [row.texts[-1].text for row in rows[1:]] == ["A", "B"]


async def test_a_huge_trace_is_paged_and_a_huge_event_is_clipped_and_masked(rig, panel, monkeypatch):
    monkeypatch.setenv("LATER_KEY", secret := "sk-learned-after-the-run")
    rig.script(api_key="${LATER_KEY}")
    rig.services.secrets.learn_from(rig.services.file.current())
    big = events.ToolResult("a", "bash", f"{secret} {'x' * 50_000} middle {'x' * 50_000}", False, 1)
    await stored(rig, "r", *(events.Notice(f"note {number};") for number in range(249)), big)
    pages = [await panel.open(f"traces/r?page={number}") for number in (1, 2, 3)]
    assert [int(n) for page in pages for n in re.findall(r"note (\d+);", page.text)] == list(range(249))
    assert "/dashboard/traces/r?page=3" in pages[0].links
    assert "middle" not in pages[2].text
    whole = await panel.open(next(link for link in pages[2].links if "/events/" in link))
    assert "middle" in whole.html
    assert whole.response.headers["content-type"].startswith("text/plain")
    assert secret not in whole.html + pages[2].html
    for number in (0, 251, 10**30):
        assert (await panel.open(f"traces/r/events/{number}")).status == 404


async def test_a_trace_is_live_while_it_runs(rig, panel):
    rig.script(Raw([], then="hang"))
    task = asyncio.create_task(rig.run())
    (trace,) = await until(lambda: rig.model.requests and rig.services.traces.latest(1))
    page = await panel.open(f"traces/{trace.id}")
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    after = await panel.open(f"traces/{trace.id}")
    assert ("Outcome running" in page.text, live(page)) == (True, True)
    assert ("Outcome cancelled" in after.text, live(after)) == (True, False)
