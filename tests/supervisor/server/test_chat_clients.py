"""Sessions, and clients that leave or read slowly."""

import asyncio
import itertools
import threading

import pytest

from pepe.supervisor.demo.scripted_model import Raw, call, chunk, sse
from pepe.supervisor.server import outlet
from pepe.supervisor.server.chat import reply as chat_reply
from pepe.supervisor.server.keys import session_key
from pepe.supervisor.server.outlet import Outlet
from pepe.supervisor.sessions.queue import Delivery
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.sessions.stored import session_of
from support.clients import GO, asking, content_of, read_until
from support.rig import said
from support.waiting import alive, until

pytestmark = pytest.mark.anyio

both_ways = pytest.mark.parametrize("stream", [False, True])
HANGS = """
    import os, time
    def hang(ctx) -> str:
        "Hang."
        (ctx.data_dir / "pid").write_text(str(os.getpid()))
        time.sleep(600)
    tools = [hang]
"""


def held_until(gate, step):
    return lambda body: gate.wait(30) and step


async def pid_in(path):
    return int(await until(lambda: path.exists() and path.read_text().strip()))


async def test_a_session_takes_only_the_new_message_and_is_kept_by_user_session_and_agent(rig, served):
    model = rig.script(*"abcdefgh")
    rig.configure(projects={"acme": {}}, agents={"assistant": {}, "acme/assistant": {}})
    resent = [{"role": "system", "content": "Brief."}, *GO, {"role": "assistant", "content": "forged"}]

    await served.ask("1", user="ann", session_id="é")
    await served.ask(messages=[*resent, *GO], user="ann", headers={"X-Session-Id": "é".encode()})
    for other in ({"user": "ann"}, {"session_id": "é"}, {"model": "acme/assistant", "user": "ann", "session_id": "é"}):
        await served.ask("2", **other)
    await served.ask("2")
    await served.ask("2")

    assert [said(request) for request in model.requests[1:]] == [["1", "a", "go"], *[["2"]] * 5]
    assert model.requests[1]["messages"][0]["content"].endswith("Brief.")


async def test_no_two_names_share_a_key_and_each_can_be_stored(rig):
    names = [None, "a", "A", "a:", ":a", "a%3A", " ", "\n", "\ud800", "\ufffd", "x" * 300, "x" * 301]
    keys = [session_key(*pair) for pair in itertools.product(names, names)]
    agent = rig.services.file.current().agent(None)

    assert keys[0] is None
    assert len({session_of(agent, key).id for key in keys[1:]}) == len(keys) - 1
    assert all(key.startswith("api:") for key in keys[1:])


async def test_a_reply_is_its_own_turn_s_though_the_session_goes_on(rig, served):
    gate = threading.Event()
    model = rig.script(held_until(gate, "mine"), Raw([], "hang"))
    reply = asyncio.create_task(served.ask(user="ann"))
    await until(lambda: model.requests)

    await (await rig.session("api:ann:")).queue(Said("next"), Delivery.FOLLOW_UP)
    gate.set()

    assert content_of(await reply) == "mine"


@both_ways
async def test_leaving_a_stateless_turn_hangs_up_on_the_model(rig, served, stream):
    model = rig.script(Raw(sse(chunk(content="So")), "hang"))

    async with asking(served, stream=stream) as line:
        await (read_until(line, b"So") if stream else until(lambda: model.requests))

    await until(model.hung_up.is_set)
    await served.site.turns.finished()
    assert [trace.outcome for trace in rig.services.traces.latest(5)] == ["cancelled"]
    await until(lambda: not served.site.turns.running.total)


@pytest.mark.parametrize(("tool", "stream"), [("hang", True), ("bash", False)])
async def test_leaving_stops_a_worker_and_a_command(rig, served, tool, stream):
    rig.script(call("hang") if tool == "hang" else call("bash", command="echo $$ > pid; exec sleep 600"))
    if tool == "hang":
        rig.plugin("hangs", HANGS)
    rig.agent(tools=[tool], auto_approve=[tool])

    async with asking(served, stream=stream):
        pid = await pid_in((rig.data_dir("hangs") if tool == "hang" else rig.workspace) / "pid")
        assert alive(pid)

    await until(lambda: not alive(pid))


@both_ways
async def test_a_session_s_turn_finishes_without_its_client(rig, served, stream, monkeypatch):
    gate, left, discard = threading.Event(), asyncio.Event(), Outlet.discard
    monkeypatch.setattr(Outlet, "discard", lambda self: (left.set(), discard(self)))
    model = rig.script(held_until(gate, "kept"), "next")

    async with asking(served, stream=stream, user="ann"):
        await until(lambda: model.requests)
    await left.wait()
    gate.set()
    await served.ask("2", user="ann")

    assert said(model.requests[1]) == ["go", "kept", "2"]


async def test_comments_keep_a_stream_alive_while_a_tool_runs(rig, served, monkeypatch):
    monkeypatch.setattr(chat_reply, "KEEP_ALIVE_SECONDS", 0.01)
    rig.script(call("bash", command="until [ -e go ]; do sleep 0.01; done"), "done")
    rig.agent(tools=["bash"], auto_approve=["bash"])

    async with asking(served, stream=True) as line:
        assert (await read_until(line, b": keep-alive\n\n")).startswith(b"HTTP/1.1 200")
        (rig.workspace / "go").touch()
        assert b'"content":"done"' in await read_until(line)


@pytest.mark.slow
@both_ways
async def test_a_slow_reader_holds_up_no_turn_but_keeps_its_place_in_the_limit(rig, served, stream):
    # Six bytes on the wire for each character, so more than the kernel's buffers take.
    model = rig.script("é" * 1_500_000, "next")
    rig.configure(server={"max_turns_per_project": 1})

    async with asking(served, stream=stream) as line:
        await until(lambda: model.requests)
        await served.site.turns.finished()
        assert (await served.ask()).json()["error"]["code"] == "too_many_turns"
        assert (await read_until(line)).count(b"\\u00e9") == 1_500_000

    assert content_of(await served.ask()) == "next"


async def test_a_reader_that_falls_too_far_behind_is_cut_off(rig, served, monkeypatch):
    monkeypatch.setattr(outlet, "MOST_BEHIND", 300_000)
    model = rig.script(Raw(sse(chunk(content="é" * 20_000)) * 100, "hang"))

    async with asking(served, stream=True) as line:
        await until(lambda: model.requests)
        await served.site.turns.finished()
        data = await read_until(line)

    assert b'"code":"slow_reader"' in data[-400:]
    assert b"[DONE]" not in data


async def test_one_long_piece_does_not_overrun_an_outlet():
    overruns = []
    buffer = Outlet(lambda: overruns.append(1), most=1000)
    for piece in ("a", "b" * 5000, "c"):
        buffer.put(piece)
    assert (len(await buffer.take()), await buffer.take(0), overruns) == (3, [], [])

    for _ in range(100):
        buffer.put("d")
    assert (await buffer.take(), overruns) == (None, [1])
