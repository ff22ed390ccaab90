"""What every channel does alike, against a stand-in for each platform."""

import asyncio
import json
import logging
import threading

import pytest

from pepe.supervisor.delivery import targets
from pepe.supervisor.demo.scripted_model import Raw, call, chunk, sse
from pepe.supervisor.graphs import runs
from pepe.supervisor.platforms.providers import adapter_type
from pepe.supervisor.store.contacts import Contacts
from support.channels import PROVIDERS, at_rest, entry_for, point
from support.graph_runs import node, started
from support.platforms import signed_chat
from support.platforms.standin import Answer, Event
from support.rig import said
from support.serving import start_server
from support.waiting import until

pytestmark = pytest.mark.anyio
EVERY = pytest.mark.parametrize("provider", PROVIDERS)
HOOKED = pytest.mark.parametrize("provider", [name for name in PROVIDERS if name != "telegram"])
WRITE = call("write_file", path="note.txt", content="kept")


@pytest.fixture(autouse=True)
def plugin_of_the_provider(rig, request):
    if "signed_chat" in request.node.name:
        signed_chat.install(rig)


def texts(platform):
    return [shown.text for shown in platform.shown]


@EVERY
async def test_each_sender_has_a_conversation_of_their_own(rig, connect, provider):
    rig.script("First.", "Second.", "Third.")
    platform = connect(provider)
    ana, ben, _ = platform.senders
    for sender, text, reply in ((ana, "one", "First."), (ben, "two", "Second."), (ana, "três 🙂", "Third.")):
        await platform.say(sender, text)
        assert (await platform.sees(reply)).readers == sender
    assert [said(body) for body in rig.model.requests] == [["one"], ["two"], ["one", "First.", "três 🙂"]]


@EVERY
async def test_a_message_that_is_delivered_again_is_answered_once(rig, connect, provider):
    rig.script("Once.", "Next.")
    platform = connect(provider)
    event = platform.message(platform.senders[0], "hello")
    responses = await asyncio.gather(*(platform.deliver(event) for _ in range(3)))
    await platform.sees("Once.")
    responses.append(await platform.deliver(event))
    await platform.say(platform.senders[0], "more")
    await platform.sees("Next.")
    await at_rest(rig.services)
    assert all(response.is_success for response in responses)
    assert texts(platform) == ["Once.", "Next."]
    assert said(rig.model.requests[-1]) == ["hello", "Once.", "more"]


@HOOKED
async def test_what_cannot_be_verified_or_read_reaches_no_agent(rig, connect, provider):
    rig.script()
    platform = connect(provider)
    event = platform.message(platform.senders[0], "hello")
    for headers in (platform.headers(event, forged=True), {}, dict.fromkeys(platform.headers(event), b"\xff ?")):
        assert (await platform.deliver(event, headers=headers)).status_code == 401
    for body in (b"{", b"[]", b"\x00", b"[" * 100_000):
        assert (await platform.deliver(Event(event.sender, body, event.extra))).status_code == 400
    rig.configure(channels={"desk": {"config": {platform.verifying_key: None}}})
    assert (await platform.deliver(event)).status_code == 401
    rig.configure(channels={"desk": {"config": {platform.verifying_key: "${NOT_SET_ANYWHERE}"}}})
    assert (await platform.deliver(event)).status_code == 401
    await at_rest(rig.services)
    assert (rig.model.requests, platform.shown) == ([], [])


@pytest.mark.slow
@HOOKED
async def test_a_field_of_the_wrong_type_is_never_an_internal_error(rig, connect, provider):
    rig.script(*["Fine."] * 500)
    platform = connect(provider, allowed_senders=[])
    event = platform.message(platform.senders[0], "hello")

    def variants(value):
        yield from (None, [[]], {"a": 1}, True, 1.5)
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            for changed in variants(value[key]):
                copy = value.copy()
                copy[key] = changed
                yield copy

    for value in variants(json.loads(event.body)):
        response = await platform.deliver(Event(event.sender, json.dumps(value).encode(), event.extra))
        assert response.status_code < 500, value


@EVERY
async def test_a_stranger_is_not_answered_and_the_operator_learns_how_to_allow_them(rig, connect, provider, caplog):
    rig.script("Welcome.")
    platform = connect(provider)
    stranger, (channel,) = platform.senders[2], rig.services.file.current().channels
    await platform.deliver(platform.message(stranger, "let me in"))
    (noted,) = await until(lambda: Contacts(rig.services.database).strangers(channel.id))
    (logged,) = await until(lambda: [line for line in caplog.records if line.msg == "sender not allowed"])
    assert noted.sender == stranger
    assert logged.detail.replace("'", "") == f"pepe channel allow desk {stranger}"
    rig.configure(channels={"desk": {"open": True}})
    await platform.say(stranger, "and now?")
    await platform.sees("Welcome.")
    assert [said(body) for body in rig.model.requests] == [["and now?"]]


@pytest.mark.slow
@EVERY
async def test_a_long_reply_arrives_whole_and_in_order_through_a_429_and_an_outage(rig, connect, provider):
    words = [f"w{number}🙂&é" for number in range(4000)]
    rig.script(Raw(sse(chunk(content=" ".join(words)), chunk("stop"), "[DONE]")))
    platform = connect(provider)
    before = [] if provider == "webhook" else [None]  # a callback takes a reply in one piece
    platform.fail(*before, platform.too_many_requests(1), Answer(503))
    await platform.say(platform.senders[0], "tell me all")
    await platform.sees(words[-1])
    await at_rest(rig.services)
    assert " ".join(texts(platform)).split() == words
    limited, outage = platform.refused_at
    assert outage - limited >= 1


@EVERY
async def test_a_models_text_stays_text(rig, connect, provider):
    platform = connect(provider)
    rig.script(f"{platform.hostile_text} [docs](https://example.com/a_b_c) <b>bold</b> & done")
    await platform.say(platform.senders[0], "hello")
    shown = await platform.sees("done")
    assert shown.live == []
    assert "https://example.com/a_b_c" in shown.text
    assert "<b>bold</b> & done" in shown.text


@EVERY
async def test_a_message_during_a_turn_steers_it(rig, connect, provider):
    go_on = threading.Event()
    rig.script(lambda body: go_on.wait(30) and call("list_dir"), "Both done.")
    platform = connect(provider)
    await platform.say(platform.senders[0], "first")
    await until(lambda: rig.model.requests)
    await platform.say(platform.senders[0], "also this")
    (talk,) = rig.services.conversations.values()
    await until(lambda: rig.services.sessions.queued_ids(talk.session.id))
    go_on.set()
    await platform.sees("Both done.")
    await at_rest(rig.services)
    assert said(rig.model.requests[1])[-1] == "also this"
    assert texts(platform) == ["Both done."]


@EVERY
async def test_an_approvers_click_lets_the_waiting_turn_go_on(rig, connect, provider):
    rig.script(WRITE, "Written.")
    platform = connect(provider)
    ana, ben, _ = platform.senders
    rig.configure(channels={"desk": {"approvers": [ana]}})
    await platform.say(ana, "write it")
    prompt = await until(lambda: next((shown for shown in platform.shown if shown.buttons), None))
    assert prompt.readers == ana
    assert "path: note.txt" in prompt.text
    await platform.press(ben, prompt, "Allow once")
    await platform.is_told("Only an approver")
    assert not (rig.workspace / "note.txt").exists()
    await platform.press(ana, prompt, "Allow once")
    await platform.sees("Written.")
    assert (rig.workspace / "note.txt").read_text() == "kept"
    await platform.press(ana, prompt, "Deny")
    await platform.is_told("no longer open")


@pytest.mark.slow
@EVERY
async def test_a_customer_gets_no_prompt_and_an_unanswered_one_is_a_denial(rig, connect, provider):
    rig.script("Hello.", WRITE, "I could not.")
    platform = connect(provider)
    ana, ben, _ = platform.senders
    rig.configure(channels={"desk": {"approvers": [ana], "approval_timeout_ms": 1500}})
    await platform.say(ana, "hello")
    await platform.sees("Hello.")
    await platform.say(ben, "write it")
    await platform.sees("I could not.")
    assert [shown.text for shown in platform.shown if shown.readers != ana] == ["I could not."]
    assert "write_file was refused" in rig.model.requests[-1]["messages"][-1]["content"]
    assert not (rig.workspace / "note.txt").exists()


@EVERY
async def test_a_file_is_sent_or_the_model_is_told_why_not(rig, connect, provider):
    rig.script(call("send_file", path="report.pdf", caption="The report"), "Sent.")
    platform = connect(provider)
    rig.agent(auto_approve=["send_file"], trust_untrusted_content=["send_file"])
    (rig.workspace / "report.pdf").write_bytes(data := b"%PDF-1.4\r\n\x00\xff")
    await platform.say(platform.senders[0], "the report, please")
    await platform.sees("Sent.")
    files, result = [shown.file for shown in platform.shown if shown.file], rig.model.requests[-1]["messages"][-1]
    if adapter_type(provider).file_bytes:
        assert files == [("report.pdf", data)]
    else:
        assert "No file can be sent" in result["content"]


@pytest.mark.slow
@EVERY
async def test_a_turn_that_is_killed_is_answered_after_the_restart(pepe, rig, standins, provider):
    counting = call("bash", command="echo ran >> count.txt")
    rig.script(counting, Raw([], then="hang"), "Recovered.")
    platform = standins(provider)
    rig.agent(auto_approve=["bash"], trust_untrusted_content=["bash"])
    rig.configure(channels={"desk": entry_for(platform)}, server={"log_level": "debug"})
    server, url = await asyncio.to_thread(start_server, pepe)
    point(platform, url)
    event = await platform.say(platform.senders[0], "count")
    await until(lambda: len(rig.model.requests) == 2)
    server.kill()
    logs = server.communicate()[1]
    server, url = await asyncio.to_thread(start_server, pepe)
    point(platform, url)
    await platform.deliver(event)
    await platform.sees("Recovered.")
    await at_rest(rig.services)
    server.terminate()
    logs += server.communicate()[1]
    assert texts(platform) == ["Recovered."]
    assert (rig.workspace / "count.txt").read_text() == "ran\n"
    assert [message["role"] for message in rig.model.requests[-1]["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]
    assert "turn ended" in logs
    assert [secret for secret in platform.secrets if secret in logs] == []


@EVERY
async def test_a_refusal_for_good_is_recorded_without_a_secret_and_holds_up_nothing(rig, connect, provider, caplog):
    caplog.set_level(logging.DEBUG)
    rig.script("Lost.", "Next.")
    platform = connect(provider)
    platform.fail(Answer(403, " ".join(platform.secrets).encode()))
    await platform.say(platform.senders[0], "one")
    await until(lambda: [line for line in caplog.records if line.msg == "message not sent"])
    await platform.say(platform.senders[0], "two")
    await platform.sees("Next.")
    assert texts(platform) == ["Next."]
    ours = " ".join(str(vars(line)) for line in caplog.records if line.name.startswith("pepe"))
    assert [secret for secret in platform.secrets if secret in ours] == []


@pytest.mark.slow
@EVERY
async def test_a_graph_asks_in_the_chat_that_deliver_names_and_is_answered_there(rig, connect, provider):
    rig.script("Hello.")
    platform = connect(provider)
    ana = platform.senders[0]
    rig.configure(channels={"desk": {"approvers": [ana]}})
    await platform.say(ana, "hello")
    await platform.sees("Hello.")
    target = targets.check(
        rig.services, rig.services.file.current().agent(), f"{platform.provider}:{platform.target(ana)}"
    )
    nodes = node("one", "human", "two", ask="First?"), node("two", "human", ask="After {{one}}?")
    run = await started(rig, *nodes, deliver=target)
    assert (run.delivery, run.delivery_error) == ("delivered", None)
    assert f"/answer {run.id}/1 YOUR ANSWER" in (await platform.sees("First?")).text
    await platform.say(ana, f"/answer {run.id}/1 yes")
    await platform.sees("After yes?")
    await until(lambda: runs.find(rig.services, run.id).delivery == "delivered")
    await at_rest(rig.services)
    assert sum("After yes?" in text for text in texts(platform)) == 1
