import asyncio
import json
import time

import pytest

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import Raw
from pepe.supervisor.graphs.definition import AgentNode
from pepe.supervisor.schedule import jobs
from pepe.supervisor.store.schedules import Schedules, Work
from support.rig import said
from support.scheduling import graph
from support.serving import TOKENS, start_server
from support.waiting import until, wait_until


@pytest.mark.slow
def test_a_schedule_is_added_run_and_looked_at(pepe, scripted):
    scripted("the news", timezone="Asia/Tokyo")
    words = ["cron", "add", "--name", "news", "--prompt", "go", "--deliver", "telegram:123456789", "--schedule"]
    assert "bad hour" in pepe(*words, "0 24 * * *", status=2).stderr
    added = pepe(*words, "0 8 * * 1")
    assert added.stdout.count("08:00 JST") == 3
    assert all(text in added.stderr for text in ("No `pepe serve`", "no telegram channel", "pepe cron allow cron_"))
    assert "no telegram channel" in "".join(pepe.start("doctor").communicate())
    assert pepe("cron", "run", "news").stdout == "the news\n"
    (row,) = pepe.json("cron", "history", "news")
    assert (row["status"], row["delivery"], row["text"]) == ("ok", "failed", "the news")


@pytest.mark.slow
def test_a_graph_tried_by_hand_meets_the_sandbox_rules_of_a_server(pepe, scripted):
    scripted(sandbox={"backend": "auto"}, agents={"assistant": {}})
    node = {"id": "work", "type": "tool", "tool": "bash", "args": {"command": "touch ran{{input}}"}}
    written = {"name": "g", "agent": "assistant", "entry": "work", "nodes": [node]}
    pepe("graph", "import", "-", stdin=json.dumps(written))
    added = pepe("cron", "add", "--graph", "g", "--schedule", "@daily", "--allow", "bash")
    assert "empty without --input" in added.stderr
    process = pepe.start("cron", "run", "g", env={"DOCKER_HOST": f"unix://{pepe.folder}/none.sock"})
    assert "recorded as incomplete" in process.communicate()[1]
    assert not (pepe.home.workspace("default", "assistant") / "ran").exists()


@pytest.mark.slow
def test_two_servers_on_one_home_run_each_due_time_once(pepe, scripted):
    model = scripted(*["done"] * 24, api_tokens=TOKENS)
    start_server(pepe)
    start_server(pepe)

    async def statuses():
        async with supervisor(ConfigFile(pepe.home)) as services:
            agent, now, store = services.file.current().agent(), time.time(), Schedules(services.database)
            due = f"{time.gmtime(now).tm_min} * * * *"
            added = [await jobs.add(services, agent, Work("prompt", f"{n}"), due, now=now - 60) for n in range(12)]
            await until(lambda: all(store.history(job.id, 1) for job in added) and not store.unfinished())
            return [row.status for job in added for row in store.history(job.id, 9)]

    assert asyncio.run(statuses()) == ["ok"] * 12
    assert sorted(int(said(request)[0]) for request in model.requests) == list(range(12))


@pytest.mark.slow
def test_after_kill_9_a_prompt_is_interrupted_and_a_graph_goes_on(pepe, scripted):
    model = scripted(*[Raw([], then="hang")] * 2, "the report", api_tokens=TOKENS)

    async def due_now():
        async with supervisor(ConfigFile(pepe.home)) as services:
            agent, now = services.file.current().agent(), time.time()
            graph_id = await graph(services, AgentNode(id="a", prompt="go"))
            for work in (Work("prompt", "go"), Work("graph", id=graph_id)):
                await jobs.add(services, agent, work, f"{time.gmtime(now).tm_min} * * * *", now=now - 60)

    asyncio.run(due_now())
    server, _ = start_server(pepe)
    wait_until(lambda: len(model.requests) == 2)
    server.kill()
    server.wait()
    server, _ = start_server(pepe)
    ended = (line for line in server.stderr if '"schedule ended"' in line)
    assert '"interrupted"' in next(ended)
    assert '"ok"' in next(ended)
    assert [job["last_status"] for job in sorted(pepe.json("cron", "list"), key=lambda job: job["kind"])] == [
        "ok",
        "interrupted",
    ]
    assert len(model.requests) == 3


def test_set_changes_only_what_is_given(pepe, scripted):
    scripted()
    added = pepe.json("cron", "add", "--name", "news", "--prompt", "go", "--schedule", "@daily", "--overlap")
    assert "Nothing to change" in pepe("cron", "set", "news", status=2).stderr
    assert "--input is for a graph" in pepe("cron", "set", "news", "--input", "x", status=2).stderr
    changed = pepe.json("cron", "set", "news", "--timezone", "Asia/Tokyo", "--prompt", "other")
    assert {key for key in added if added[key] != changed[key]} == {"timezone", "prompt", "next_at", "upcoming"}
