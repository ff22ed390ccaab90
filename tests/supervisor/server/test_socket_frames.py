import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus
from websockets.frames import Frame, Opcode

from pepe.supervisor.demo.scripted_model import Raw, chunk, sse
from pepe.supervisor.server import outlet
from pepe.supervisor.server.serving import listening, serving
from pepe.supervisor.server.websocket import frames, route, transport
from pepe.supervisor.tokens.changes import add_token, revoke_token
from support.serving import HEADERS, TOKENS
from support.sockets import TOPIC, Client, socket_url

pytestmark = pytest.mark.anyio

OK = {"status": "ok", "response": {}}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, min_size=5, max_size=5) | st.dictionaries(st.sampled_from(frames._FIELDS), inner),
    max_leaves=12,
)


@pytest.fixture(autouse=True)
def _watchful(monkeypatch):
    monkeypatch.setattr(route, "CHECK_SECONDS", 0.01)


async def test_each_form_is_answered_in_kind(rig, dial):
    rig.script("A")
    client = await dial()
    assert await client.raw([None, "1", "phoenix", "heartbeat", {}]) == [None, "1", "phoenix", "phx_reply", OK]
    reply = await client.raw({"topic": TOPIC, "event": "phx_join", "payload": {}, "ref": 2})
    assert (reply["ref"], reply["event"], reply["payload"]["status"]) == (2, "phx_reply", "ok")
    await client.raw({"topic": TOPIC, "event": "prompt", "payload": {"text": "go"}, "ref": 3})
    delta = {"join_ref": None, "ref": None, "topic": TOPIC, "event": "delta", "payload": {"text": "A"}}
    assert (await client.frame(), (await client.frame())["event"]) == (delta, "done")
    assert (await client.raw({"topic": TOPIC, "event": "phx_leave", "ref": 4}))["payload"] == OK
    assert await client.frame() == {**delta, "ref": 2, "event": "phx_close", "payload": {}}


async def test_a_rejoin_replaces_the_join_and_stale_frames_do_nothing(rig, dial):
    model = rig.script(Raw(sse(chunk(content="So")), "hang"), "A")
    client = await dial()
    await client.raw(["1", "1", TOPIC, "phx_join", {}])
    await client.raw(["1", "2", TOPIC, "prompt", {"text": "go"}])
    assert await client.frame() == ["1", None, TOPIC, "delta", {"text": "So"}]
    assert await client.raw(["3", "3", TOPIC, "phx_join", {}]) == ["1", "1", TOPIC, "phx_close", {}]
    assert (await client.frame())[:4] == ["3", "3", TOPIC, "phx_reply"]
    assert (await client.raw(["1", "4", TOPIC, "prompt", {"text": "x"}]))[4]["response"]["code"] == "stale_join_ref"
    assert await client.raw(["1", "5", TOPIC, "phx_leave", {}]) == ["1", "5", TOPIC, "phx_reply", OK]
    await client.raw(["3", "6", TOPIC, "prompt", {"text": "again"}])
    assert await client.frame() == ["3", None, TOPIC, "delta", {"text": "A"}]
    assert len(model.requests[1]["messages"]) == 2


async def test_topics_are_apart_and_counted(rig, dial, monkeypatch):
    monkeypatch.setattr(route, "TOPICS", 2)
    rig.script(*[lambda body: body["messages"][0]["content"][:3]] * 2)
    rig.configure(agents={name: {"system_prompt": name} for name in ("one", "two", "six")})
    client = await dial()
    replies = [await client.push("phx_join", f"agent:{name}") for name in ("one", "two", "six", "two")]
    assert [reply.get("code") for reply in replies] == [None, None, "too_many_topics", None]
    assert [(await client.ask("go", f"agent:{name}"))["content"] for name in ("two", "one")] == ["two", "one"]
    await client.push("phx_leave", "agent:one")
    assert (await client.push("reset", "agent:one"))["code"] == "not_joined"
    assert "code" not in await client.push("phx_join", "agent:six")


async def test_mistakes_are_named_and_the_socket_goes_on(rig, joined):
    rig.script("A")
    client = await joined()
    for message, words in (
        ("{", "not JSON"),
        (b"\x00", "binary"),
        ("[1, 2]", "not a frame"),
        ("[" * 102 + "]" * 102, "nested over 100"),
        ("[" * 100_000, "nested over 100"),
        ("9" * 5000, "out of range"),
        ([[], "1", TOPIC, "reset", {}], "A ref is"),
        ([None, "1", "x" * 256, "reset", {}], "at most 255"),
        ([None, "1", TOPIC, "prompt", "hello"], "not an object"),
        ([None, "1", TOPIC, "promt", {}], "Did you mean 'prompt'?"),
        ([None, "1", TOPIC, "prompt", {"text": " "}], "empty"),
        ([None, "1", TOPIC, "steer", {"text": 1}], "`text` must be a string"),
        ([None, "1", "room:1", "phx_join", {}], "Join agent:NAME"),
        ([None, "1", "agent:asistant", "phx_join", {}], "Did you mean 'assistant'?"),
        ([None, "1", "agent:assistant", "phx_join", {"session": []}], "`session` must be a string"),
    ):
        *_, event, reply = await client.raw(message)
        assert (event, reply["status"], words in reply["response"]["reason"]) == ("phx_reply", "error", True), reply
    assert await client.ask("half a pair: \ud83d") == {"content": "A"}


@pytest.mark.slow
@given(JSON)
def test_any_json_is_a_frame_or_malformed_and_can_be_answered(value):
    try:
        answer = frames.decode(json.dumps(value), True).ok({})
    except frames.Malformed as malformed:
        answer = malformed.frame.refused(malformed)
    assert frames.decode(answer.encode(), True) == answer


async def test_a_message_over_the_limit_closes_the_socket(joined):
    client = await joined()
    head = '[null, "1", "phoenix", "heartbeat", {}]'
    assert (await client.raw(head.ljust(frames.MESSAGE_BYTES)))[4] == OK
    # Its header is enough.
    large = Frame(Opcode.TEXT, b" " * (frames.MESSAGE_BYTES + 1)).serialize(mask=True)
    client.socket.transport.write(large[:100])
    assert (await client.closed())[0] == 1009


async def test_a_message_in_endless_fragments_ends_the_connection(joined):
    client = await joined()
    first, more = (Frame(code, b"", fin=False).serialize(mask=True) for code in (Opcode.TEXT, Opcode.CONT))
    client.socket.transport.write(first + more * transport.FRAGMENTS)
    assert await client.closed() is None


@pytest.mark.slow
async def test_a_client_that_does_not_read_is_closed_and_holds_up_no_turn(rig, served, dial, joined, monkeypatch):
    rig.script(*[Raw(sse(*[chunk(content="x" * 2**16)] * 4, chunk("stop"), "[DONE]"))] * 60)
    other = await joined(session="s")
    monkeypatch.setattr(outlet, "MOST_BEHIND", 2**19)
    slow = await joined(session="s")
    slow.socket.transport.pause_reading()
    for _ in range(24):
        assert len((await other.ask("go"))["content"]) == 2**18
        await other.push("reset")
    slow.socket.transport.resume_reading()
    assert await slow.closed() == (1013, "slow_reader")


@pytest.mark.slow
async def test_pings_whose_pongs_are_never_read_end_the_connection(joined):
    client = await joined()
    client.socket.transport.pause_reading()
    client.socket.transport.write(Frame(Opcode.PING, b"x" * 125).serialize(mask=True) * 200_000)
    await asyncio.wait_for(client.socket.wait_closed(), 15)  # before any keepalive would end it
    assert client.socket.close_code == 1006


async def test_one_tenants_sockets_leave_room_for_anothers_and_for_http(rig, served, dial):
    rig.configure(server={"max_connections": 27})
    other = add_token(rig.services.file).secret
    for _ in range(18):
        await dial()
    with pytest.raises(InvalidStatus) as refused:
        await dial()
    assert (refused.value.response.status_code, refused.value.response.headers["Retry-After"]) == (429, "1")
    assert "code" not in await (await dial(other)).push("phx_join")
    assert (await served.client.get("/health")).status_code == 200


async def test_a_flood_of_frames_is_answered_in_order(dial):
    client = await dial(max_queue=None)
    for ref in range(2000):
        await client.socket.send(json.dumps([None, ref, "phoenix", "heartbeat", {}]))
    assert [(await client.frame())[1] for _ in range(2000)] == list(range(2000))


async def test_a_silent_socket_is_closed_unless_its_turn_runs(rig, joined):
    rig.script(Raw(sse(chunk(content="So")), "hang"))
    working = await joined()
    await working.push("prompt", text="go")
    silent = await joined()
    rig.configure(server={"socket_idle_ms": 50})
    assert await silent.closed() == (1001, "idle")
    assert await working.push("abort") == {"unsent": []}


async def test_a_token_reaches_its_scope_until_it_is_revoked(rig, dial):
    rig.configure(agents={"one": {}, "two": {}})
    token = add_token(rig.services.file, agent="one").secret
    with pytest.raises(InvalidStatus, match="401"):
        await dial("")
    client = await dial(token)
    assert (await client.push("phx_join", "agent:two"))["code"] == "model_not_found"
    assert "code" not in await client.push("phx_join")
    revoke_token(rig.services.file, token)
    assert await client.closed() == (1008, "invalid_api_key")
    assert [(name, payload["code"]) for name, payload in client.events] == [("phx_error", "invalid_api_key")]


async def test_a_removed_agent_ends_its_channel_alone(rig, dial):
    rig.configure(agents={"one": {}, "two": {}})
    client = await dial()
    await client.push("phx_join", "agent:one")
    await client.push("phx_join", "agent:two")
    rig.configure(agents={"two": None})
    assert (await client.frame())[:4] == ["2", "2", "agent:two", "phx_error"]
    assert await client.push("reset", "agent:one") == {}


async def test_a_stopping_server_ends_the_turn_and_then_the_socket(rig):
    rig.script(Raw(sse(chunk(content="So")), "hang"))
    rig.configure(api_tokens=TOKENS)
    with listening("127.0.0.1", 0) as sockets:
        async with serving(rig.services, sockets) as site:
            client = Client(await connect(socket_url(site.urls[0]), proxy=None, additional_headers=HEADERS))
            await client.push("phx_join")
            await client.push("prompt", text="go")
            await client.until("delta")
            await client.push("follow_up", text="later")
    assert await client.closed() == (1012, "shutting_down")
    told = [(name, payload["code"], payload.get("unsent")) for name, payload in client.events]
    assert told == [("error", "shutting_down", ["later"]), ("phx_error", "shutting_down", None)]
