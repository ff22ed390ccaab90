import asyncio
import time

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import Raw
from pepe.supervisor.graphs.definition import AgentNode
from pepe.supervisor.schedule import jobs
from pepe.supervisor.store.schedules import Work
from support.scheduling import graph
from support.serving import TOKENS, start_server
from support.waiting import wait_until


def test_a_schedule_is_added_run_and_looked_at(pepe, scripted):
    scripted("the news", timezone="Asia/Tokyo")
    words = ["cron", "add", "--name", "news", "--prompt", "go", "--deliver", "telegram:123456789", "--schedule"]
    assert "bad hour" in pepe(*words, "0 24 * * *", status=2).stderr
    added = pepe(*words, "0 8 * * 1")
    assert added.stdout.count("08:00 JST") == 3
    assert all(text in added.stderr for text in ("No `pepe serve`", "no telegram channel", "pepe cron allow cron_"))
    assert pepe("cron", "run", "news").stdout == "the news\n"
    (row,) = pepe.json("cron", "history", "news")
    assert (row["status"], row["delivery"], row["text"]) == ("ok", "failed", "the news")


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
