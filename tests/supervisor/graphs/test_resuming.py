import asyncio
import time
from contextlib import suppress

import pytest

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.presence import SERVER
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import Raw, call
from pepe.supervisor.graphs import claims, recovery, runs
from pepe.supervisor.server import graph_runs
from pepe.supervisor.server.serving import listening, serving
from support.graph_runs import TARGET, bash, channel, imported, inbox, node, path, started
from support.storage import sql
from support.waiting import alive, until

pytestmark = pytest.mark.anyio

ASK = node("ask", "human", "act", ask="Go?")
HANG = Raw([], then="hang")
SLOW = "echo $$ >> pids; test -e quick || exec sleep 60"


@pytest.fixture(autouse=True)
def _agent(rig):
    rig.agent(tools=["bash", "read_file"], auto_approve=["bash"])


@pytest.fixture
async def other(rig):
    """A second supervisor of the home, which shares nothing with the first but files."""
    async with supervisor(ConfigFile(rig.home)) as services:
        yield services


async def interrupted(rig, when, *nodes, **terms):
    task = asyncio.create_task(started(rig, *nodes, **terms))
    await until(when)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    return runs.listed(rig.services)[0]


def orphan(rig):
    """As a process leaves them that dies just before its node."""
    changes = "status = 'running', owner = 'gone', waits_for = NULL, text = NULL, node = 'act'"
    sql(rig.home, f"UPDATE graph_runs SET {changes}")


async def test_of_many_resumes_at_once_one_wins(rig, other):
    run = await started(rig, ASK, bash("act", "echo {{ask}} >> log", "again"), node("again", "human", ask="More?"))
    resumes = [runs.resume(services, run.id, f"answer{at}") for at, services in enumerate([rig.services, other] * 4)]
    results = await asyncio.gather(*resumes, return_exceptions=True)
    (winner,) = [at for at, result in enumerate(results) if isinstance(result, runs.Run)]
    assert sum(isinstance(lost, runs.Conflict) and "answer was not used" in str(lost) for lost in results) == 7
    assert (rig.workspace / "log").read_text() == f"answer{winner}\n"


async def test_an_answer_is_not_taken_for_a_later_question(rig):
    run, given = await started(rig, ASK, node("act", "human", ask="And delete it?")), time.time()
    await runs.resume(rig.services, run.id, "yes")
    with pytest.raises(runs.Conflict, match="now waits at node act"):
        await runs.resume(rig.services, run.id, "yes", asked_before=given)


async def test_a_resume_that_cannot_be_right_changes_nothing(rig):
    run = await started(rig, ASK, bash("act", "true"))
    with pytest.raises(UsageError, match=r"waits for an answer to: Go\?"):
        await runs.resume(rig.services, run.id, " ")
    with pytest.raises(UsageError, match="no run 'grun_0'"):
        await runs.resume(rig.services, "grun_0", "yes")
    assert runs.find(rig.services, run.id) == run
    await runs.cancel(rig.services, run.id)
    for late in (runs.resume(rig.services, run.id, "yes"), runs.cancel(rig.services, run.id)):
        with pytest.raises(runs.Conflict, match=r"already over \(cancelled\)"):
            await late


@pytest.mark.parametrize(
    ("answer", "output", "times"),
    [
        ("Retry.", "[no output]", 2),
        ("skip", "(skipped)", 1),
        ("skip: it went out", "it went out", 1),
        ("cancel", None, 1),
    ],
)
async def test_a_node_cut_off_after_acting_waits_for_a_decision(rig, answer, output, times):
    pids = rig.workspace / "pids"
    run = await interrupted(rig, lambda: pids.exists() and pids.read_text(), bash("act", SLOW))
    assert (run.status, run.waits_for) == ("waiting_human", "decision")
    assert SLOW in run.question
    assert await runs.resume(rig.services, run.id) == run
    for unclear in ("yes", "retry never"):
        with pytest.raises(UsageError, match="Answer `retry`"):
            await runs.resume(rig.services, run.id, unclear)
    (rig.workspace / "quick").touch()
    run = await runs.resume(rig.services, run.id, answer)
    assert (run.status, run.output) == ("done" if output else "cancelled", output)
    assert len(pids.read_text().split()) == times


async def test_a_verifier_is_skipped_only_with_a_verdict(rig):
    model = rig.script(call("bash", command="true"), HANG)
    check = node("check", "verifier", prompt="Test it", verdicts={"pass": "act", "fail": "end"})
    run = await interrupted(rig, lambda: len(model.requests) == 2, check, bash("act", "true"))
    with pytest.raises(UsageError, match="`skip pass`, `skip fail`"):
        await runs.resume(rig.services, run.id, "skip")
    assert path(rig, await runs.resume(rig.services, run.id, "skip pass")) == ["check", "act"]


@pytest.mark.parametrize("server", [False, True])
async def test_a_node_that_only_read_is_run_again_and_by_itself_only_after_a_server(rig, other, server):
    if server:
        rig.services.presence.announce(SERVER)
    model = rig.script(call("read_file", path="x"), HANG, "done")
    run = await interrupted(rig, lambda: len(model.requests) == 2, node("a", "agent", prompt="go"))
    assert (run.status, run.abandoned) == (("running", True) if server else ("waiting_human", False))
    assert bool(recovery.abandoned(other)) == server
    assert (await runs.resume(other, run.id)).output == "done"


async def test_cancel_stops_the_command_of_another_supervisor(rig, other):
    pids = rig.workspace / "pids"
    task = asyncio.create_task(started(rig, bash("act", SLOW, "after"), bash("after", "touch after")))
    pid = int(await until(lambda: pids.exists() and pids.read_text()))
    (run,) = runs.listed(other)
    assert (run.abandoned, recovery.abandoned(other), recovery.abandoned(rig.services)) == (False, [], [])
    with pytest.raises(runs.Conflict, match="already running"):
        await runs.resume(other, run.id)
    await runs.cancel(other, run.id)
    assert (await task).status == "cancelled"
    await until(lambda: not alive(pid))
    assert not (rig.workspace / "after").exists()


async def test_nothing_acts_after_a_cancel_that_is_yet_to_be_noticed(rig, other, monkeypatch):
    monkeypatch.setattr(claims, "LOOK_SECONDS", 600)
    loop = asyncio.get_running_loop()

    def step(body):
        asyncio.run_coroutine_threadsafe(runs.cancel(other, runs.listed(other)[0].id), loop).result()
        return call("bash", command="touch acted")

    model = rig.script(step, "done")
    assert (await started(rig, node("a", "agent", prompt="go"))).status == "cancelled"
    assert (len(model.requests), list(rig.workspace.iterdir())) == (1, [])


async def test_allow_and_deliver_hold_for_whoever_continues(rig, other, monkeypatch):
    rig.agent(auto_approve=[])
    texts = inbox(monkeypatch)
    nodes = ASK, bash("act", "echo sent", "more"), node("more", "human", ask="{{act}}More?")
    run = await started(rig, *nodes, allow=["bash"], deliver=TARGET)
    assert (run.delivery, recovery.abandoned(other)) == ("delivered", [])
    assert texts.pop() == f'The graph work is waiting.\n\nGo?\n\nTo go on: pepe graph resume {run.id} "YOUR ANSWER"'
    await runs.resume(other, run.id, "yes")
    assert (await runs.resume(other, run.id, "no")).delivery == "delivered"
    assert "sent\nMore?" in texts[0]
    assert texts[1:] == ["no"]


async def test_a_failed_delivery_is_recorded_and_tried_again_by_a_resume(rig, monkeypatch):
    async def refuse(text):
        raise PepeError("The chat is gone.")

    channel(monkeypatch, refuse)
    run = await started(rig, ASK, bash("act", "printf result"), deliver=TARGET)
    run = await runs.resume(rig.services, run.id, "yes")
    assert (run.status, run.delivery, run.delivery_error) == ("done", "failed", "The chat is gone.")
    texts = inbox(monkeypatch)
    assert (await runs.resume(rig.services, run.id)).delivery == "delivered"
    assert texts == ["result"]


@pytest.mark.slow
async def test_two_servers_continue_each_run_once_and_few_at_a_time(rig, other, monkeypatch):
    monkeypatch.setattr(graph_runs, "AT_ONCE_A_PROJECT", 2)
    graph = await imported(rig, ASK, bash("act", "echo {{run_id}} >> log"))
    ids = [(await runs.start(rig.services, graph)).id for _ in range(12)]
    orphan(rig)
    at_once, recover = [], recovery.recover

    async def counted(services, run_id):
        at_once.append(len(services.claims) + 1)
        return await recover(services, run_id)

    monkeypatch.setattr(recovery, "recover", counted)
    with listening("127.0.0.1", 0) as first, listening("127.0.0.1", 0) as second:
        async with serving(rig.services, first), serving(other, second):
            await until(lambda: len(runs.listed(other, status="done")) == len(ids))
    assert sorted((rig.workspace / "log").read_text().split()) == sorted(ids)
    assert max(at_once) <= 2


async def test_a_harness_counts_as_acting(rig):
    code = """
        import pathlib, threading
        slot = "harness"
        def run(agent, messages, opts):
            pathlib.Path(opts["cwd"], "began").touch()
            threading.Event().wait(60)
    """
    rig.script()
    rig.plugin("own_loop", code, pin="harness")
    run = await interrupted(rig, (rig.workspace / "began").exists, node("a", "agent", prompt="go"))
    assert "harness own_loop" in run.question


async def test_a_tool_does_not_run_if_its_mark_cannot_be_stored(rig):
    refusal = "WHEN NEW.acting IS NOT NULL BEGIN SELECT RAISE(ABORT, 'no room'); END"
    sql(rig.home, f"CREATE TRIGGER refusing BEFORE UPDATE ON graph_runs {refusal}")
    with pytest.raises(PepeError, match="no room"):
        await started(rig, bash("act", "echo ran >> log"))
    sql(rig.home, "DROP TRIGGER refusing")
    assert (await runs.resume(rig.services, runs.listed(rig.services)[0].id)).status == "done"
    assert (rig.workspace / "log").read_text() == "ran\n"
