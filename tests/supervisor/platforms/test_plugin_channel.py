"""Channels whose provider is a plugin, in real confined workers."""

import asyncio
import hmac
import json
import socket

import httpx
import pytest

from pepe.protocol.description import Description
from pepe.protocol.errors import UsageError
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.platforms.errors import PlatformError, TryAgain, Unauthorized
from pepe.supervisor.platforms.messages import Address, Hook
from pepe.supervisor.platforms.plugin import settings_of
from pepe.supervisor.platforms.providers import Adapters
from support.channels import at_rest
from support.platforms.signed_chat import CODE, SECRET, TOKEN, SignedChat, install
from support.platforms.standin import Event
from support.waiting import until

pytestmark = pytest.mark.anyio

# Each function evaluates what the test sends it.
PUPPET = """
import json, os, threading
channel = {"secrets": {"signing_secret": ""}}
def _do(code, request, ctx):
    return eval(code, {**globals(), "request": request, "ctx": ctx})
def attempt(work):
    try:
        return work()
    except Exception as error:
        return type(error).__name__
def verify(request, ctx):
    return _do(request["query"].get("verify", "True"), request, ctx)
def parse(request, ctx):
    return _do(request["body"].decode() or "[]", request, ctx)
def handshake(request, ctx):
    return _do(request["query"]["answer"], request, ctx)
def deliver(message, ctx):
    return _do(message["text"], message, ctx)
"""
CRASH, HANG = "os._exit(3)", "threading.Event().wait()"


def entry(**config):
    return {"provider": "puppet", "agent": "assistant", "config": {"signing_secret": SECRET, **config}}


def adapter(rig, name="desk"):
    config = rig.services.file.current()
    return Adapters(rig.services).of(config.find_channel(name, config.project()))


@pytest.fixture
def puppet(rig):
    rig.script()
    install(rig, PUPPET, "puppet")
    rig.configure(channels={"desk": entry()})


@pytest.fixture
async def web(puppet, served):
    async with httpx.AsyncClient(base_url=f"{served.url}/webhooks/default/puppet", trust_env=False, timeout=60) as web:
        yield web


async def seen(web, code, **request):
    response = await web.post("/desk", content=f"{{'response': {{'json': {code}}}}}", **request)
    return response.raise_for_status().json()


@pytest.mark.slow
async def test_only_true_verifies_and_no_garbage_shuts_out_real_requests(web):
    for code in ("False", "None", "1", "'True'", "[True]", "{'ok': True}", "object()", *["1 / 0"] * 4):
        assert (await web.post("/desk", params={"verify": code})).status_code == 401, code
    for code in (*[CRASH] * 4, "{'retry_after': 3}"):
        assert (await web.post("/desk", params={"verify": code})).status_code == 503
    assert (await web.post("/desk")).status_code == 200


@pytest.mark.slow
async def test_a_hang_or_a_missing_plugin_is_a_503(rig, web):
    install(rig, PUPPET, "puppet", timeout_ms=1000)
    await adapter(rig).check()
    assert (await web.post("/desk", params={"verify": HANG})).status_code == 503
    install(rig, PUPPET, "puppet")
    assert (await web.post("/desk", content=CRASH)).status_code == 503
    for code in ("import nothing_of_this_name", "def f(): ...\ntools = [f]"):
        rig.plugin("puppet", code)
        assert (await web.post("/desk")).status_code == 503
    (rig.home.plugins / "puppet.py").unlink()
    assert (await web.post("/desk")).status_code == 503
    install(rig, PUPPET, "puppet")
    assert (await web.post("/desk")).status_code == 200


async def test_requests_that_hang_leave_workers_for_the_plugins_other_channels(rig, puppet):
    rig.configure(channels={"other": entry()})
    desk, marks = adapter(rig), rig.data_dir("puppet")
    hook = Hook({}, {"verify": f"open(f'hung{{os.getpid()}}', 'w').close() or {HANG}"}, b"")
    hung = [asyncio.create_task(desk.verify(hook)) for _ in range(6)]
    await until(lambda: len([*marks.glob("hung*")]) >= 2)
    await adapter(rig, "other").verify(Hook({}, {}, b""))
    await desk.send(Address("ana"), "None", "k")
    assert len([*marks.glob("hung*")]) == 2
    for task in hung:
        task.cancel()
    await asyncio.gather(*hung, return_exceptions=True)


async def test_a_secret_that_is_not_set_refuses_whatever_the_plugin_says(rig, web):
    swallowing = "attempt(lambda: ctx.hmac('other_secret', b'')) and True"
    assert (await web.post("/desk", params={"verify": swallowing})).status_code == 401
    for value in (None, " ", "${NOT_SET_ANYWHERE}"):
        rig.configure(channels={"desk": entry(signing_secret=value)})
        assert (await web.post("/desk")).status_code == 401
        with pytest.raises(Unauthorized, match=r"channels\.desk\.config\.signing_secret"):
            await adapter(rig).check()


async def test_the_supervisor_signs_only_with_this_channels_secrets_and_granted_ones(rig, web):
    rig.configure(
        channels={"other": entry(other_secret="of another channel")},
        plugins={"puppet": {"secrets": {"api_token": TOKEN, "loose_token": "bound, and not granted"}}},
    )
    for name, key, algorithm in (("signing_secret", SECRET, "sha1"), ("api_token", TOKEN, "sha512")):
        digest = await seen(web, f"ctx.hmac({name!r}, 'é' * 50_000, {algorithm!r}).hex()")
        assert digest == hmac.new(key.encode(), "é".encode() * 50_000, algorithm).hexdigest()
    for name in ("other_secret", "loose_token", "${HOME}", ["signing_secret"]):
        for use in ("hmac", "secret_matches"):
            assert await seen(web, f"attempt(lambda: ctx.{use}({name!r}, 'x'))") == "PermissionError"
    assert await seen(web, "attempt(lambda: ctx.hmac('signing_secret', b'', 'md5'))") == "RuntimeError"
    guesses = [SECRET, SECRET[:-1], "", None]
    assert await seen(web, f"[ctx.secret_matches('signing_secret', x) for x in {guesses}]") == [True, *[False] * 3]


async def test_a_tool_of_the_same_plugin_cannot_sign(rig, puppet):
    install(rig, f"{PUPPET}def sign(ctx):\n    return ctx.hmac('signing_secret', b'').hex()\ntools = [sign]", "puppet")
    await adapter(rig).verify(Hook({}, {}, b""))
    assert "not offered to this call" in (await rig.tool("sign")).output


async def test_the_plugin_gets_settings_and_no_secret_even_one_that_is_in_the_request(rig, web, monkeypatch):
    monkeypatch.setenv("PLACE", "behind a reference")
    rig.configure(channels={"desk": entry(room="lobby", place="${PLACE}", api_token=TOKEN)})
    request = {"headers": {"Authorization": f"Bearer {SECRET}", "Cookie": "ours=1"}, "params": {"t": SECRET}}
    given = await seen(web, "{**request, 'body': ctx.secret('api_token')}", **request)
    assert (given["channel"], given["config"]) == ("desk", {"room": "lobby"})
    assert [text for text in (SECRET, TOKEN, "ours=1") if text in json.dumps(given)] == []
    check = {"verify": "ctx.secret_matches('signing_secret', request['headers']['authorization'][7:])"}
    for bearer, status in ((SECRET, 200), (given["query"]["t"], 401)):
        response = await web.post("/desk", params=check, headers={"Authorization": f"Bearer {bearer}"})
        assert response.status_code == status


async def test_it_is_confined(rig, web):
    for code in (f"open({str(rig.home.config)!r}).read()", "__import__('socket').socket()"):
        assert await seen(web, f"attempt(lambda: {code})") == "PermissionError"


@pytest.mark.slow
async def test_an_answer_beyond_the_contract_is_a_400_that_stores_nothing(rig, web):
    rig.configure(channels={"desk": {"open": True}})
    good = {"id": 1, "sender": "ana", "text": "hi"}
    fields = [{"click": True}, {"inline": True}, {"sender": ""}, {"sender": "a\nb"}, {"id": None}, {"direct": 1}]
    fields += [{"chat": "x" * 401}, {"text": "x" * 100_001}, {"text": b"hi"}, {"attachments": ["a"] * 21}]
    responses = [{"media_type": "text/html"}, {"headers": {}}, {"status": 302}, {"status": 204, "text": "x"}]
    responses += [{"text": "x" * 65_537}, {"json": b""}, {"text": "", "json": 1}, {"status": 200.0}]
    answers = [[good, good | changed] for changed in fields] + [{"messages": [good], "response": r} for r in responses]
    for code in (*map(repr, answers), repr([good] * 101), "None", "{'retry_after': -1}", "{}['its own words']"):
        response = await web.post("/desk", content=code)
        assert (response.status_code, "own words" in response.text) == (400, False), code[:200]
    await at_rest(rig.services)
    assert rig.model.requests == []


async def test_a_response_is_never_a_page(web):
    page = {"text": "<script>alert(1)</script>"}
    for response in (
        await web.post("/desk", content=repr({"response": page})),
        await web.get("/desk", params={"answer": repr(page)}),
    ):
        assert response.text == page["text"]
        assert response.headers["content-type"].startswith("text/plain")
        assert response.headers["x-content-type-options"] == "nosniff"
    for answer in ("None", "True", "1 / 0"):
        assert (await web.get("/desk", params={"answer": answer})).status_code == 403


@pytest.mark.slow
async def test_what_deliver_does_decides_on_another_try(rig, puppet, standins):
    await (desk := adapter(rig)).prepare()
    platform = standins(SignedChat())
    rig.configure(plugins={"puppet": {"secrets": {"api_token": TOKEN}}})
    bearer = "{'Authorization': 'Bearer ' + ctx.secret('api_token')}"
    post = f"ctx.http.post({platform.url!r}, headers={bearer}, json={{'to': 'ana', 'text': 'hi'}})"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for code, after, unsure in (
            ("{'retry_after': 7}", 7, False),
            ("{'retry_after': float('inf')}", 86_400, False),
            ("ctx.hmac('signing_secret', b'') / 0", None, False),
            (CRASH, None, False),
            (f"ctx.http.post('http://127.0.0.1:{deaf.getsockname()[1]}')", None, False),
            (f"{post} and {CRASH}", None, True),
        ):
            with pytest.raises(TryAgain) as raised:
                await desk.send(Address("ana"), code, "k")
            assert (raised.value.after, raised.value.unsure) == (after, unsure), code
    for code, said in (("{'error': 'no such chat'}", "no such chat"), ("True", "not sent again")):
        with pytest.raises(PlatformError, match=said) as raised:
            await desk.send(Address("ana"), code, "k")
        assert not isinstance(raised.value, TryAgain)


@pytest.mark.slow
async def test_a_reply_waits_for_the_grant_of_its_host(rig, connect, caplog):
    rig.script("At last.")
    install(rig, private_hosts=[])
    platform = connect(SignedChat())
    await platform.say("ana", "hello")
    logged, *_ = await until(lambda: [line for line in caplog.records if line.msg == "message not sent"])
    assert "pepe plugin grant signed_chat --private-host 127.0.0.1" in logged.detail
    assert platform.requests == []
    install(rig)
    await platform.sees("At last.")


@pytest.mark.slow
async def test_each_channel_delivers_with_its_own_token(rig, connect):
    rig.script("One.", "Two.")
    install(rig)
    other = SignedChat()
    other.token = "the-token-of-another-bot"
    for platform, reply in ((connect(SignedChat()), "One."), (connect(other, "other"), "Two.")):
        await platform.say("ana", "hello")
        await platform.sees(reply)


@pytest.mark.slow
async def test_the_example_answers_a_ping_keeps_threads_and_refuses_a_replay(rig, connect):
    rig.script(call("ask_user", question="Which?", choices=["Tea", "Coffee"]), "Coffee it is.")
    install(rig)
    platform = connect(SignedChat())
    ping = Event("", json.dumps({"type": "ping", "challenge": "abc"}).encode())
    assert (await platform.deliver(ping)).json() == {"pong": "abc"}
    assert (await platform.deliver(ping, headers=platform.headers(ping, age=600))).status_code == 401
    await platform.say("ana", "not for the bot", group=True, mention=False)
    await platform.say("ana", "a drink", group=True, thread="t1")
    asked = await platform.sees("Which?")
    await platform.say("ana", asked.raw["commands"]["Coffee"], group=True, thread="t1")
    shown = await platform.sees("Coffee it is.")
    assert (shown.readers, shown.raw["thread"]) == ("group", "t1")
    assert "Coffee" in rig.model.requests[-1]["messages"][-1]["content"]
    assert "not for the bot" not in json.dumps(rig.model.requests)


async def test_only_a_plugin_that_is_a_channel_can_be_a_provider(rig):
    project = rig.services.file.current().project()
    install(rig)
    found = [(item.key, item.secret) for item in await settings_of(rig.services, project, "signed_chat")]
    assert found == [("signing_secret", True), ("api_token", True), ("api_url", False)]
    rig.plugin("webhook", PUPPET)
    rig.plugin("tool", "def f(): ...\ntools = [f]")
    rig.plugin("half", PUPPET.replace("def deliver", "def send"))
    rig.plugin("prying", PUPPET.replace('"secrets"', '"settings"'))
    rig.plugin("tiny", CODE.replace('name = "signed_chat"', "").replace("1000", "1"))
    for name, said in {
        "webhook": "is a builtin provider",
        "signed_cat": "signed_chat",
        "../signed_chat": "There is no provider",
        "tool": "lacks channel",
        "half": r"must define the function deliver\(message\)",
        "prying": "named like a secret",
        "tiny": "text_limit",
    }.items():
        with pytest.raises(UsageError, match=said):
            await settings_of(rig.services, project, name)


@pytest.mark.parametrize("channel", ["", "channel = '#general'", "channel = {'id': 7}", "channel = {}"])
async def test_a_plugin_with_these_names_for_its_own_ends_works_as_before(rig, channel):
    rig.script()
    code = "def verify(a, b): ...\ndeliver = None\ndef parse(text):\n    return text.upper()\ntools = [parse]\n"
    rig.plugin("older", code + channel)
    assert "TEA" in (await rig.tool("parse", text="tea")).output
    assert (await rig.services.catalog.listing("older", rig.services.file.current())).offers.channel is None


def test_a_description_that_was_stored_before_there_were_channels_loads():
    stored = {"slot": "memory", "tools": [], "problems": [], "has_index": True, "events": [], "has_hook": False}
    assert Description.checked(stored) == Description("memory", has_index=True)
