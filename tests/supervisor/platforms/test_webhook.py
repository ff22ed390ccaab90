import asyncio
import base64
import json
import os
import re
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from pepe.supervisor.channels import intake
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.platforms.errors import PlatformError
from pepe.supervisor.platforms.providers import Adapters
from pepe.supervisor.server import webhooks
from support.channels import at_rest
from support.platforms.standin import Answer, Event
from support.rig import ROOT, said
from support.waiting import until

pytestmark = pytest.mark.anyio
INLINE = {"callback_url": ""}


def answered(text):
    return {"status": "answered", "text": text}


@pytest.fixture
def go_on():
    yield (event := threading.Event())
    event.set()


async def test_the_reply_comes_in_the_response_and_a_repeat_fetches_it(rig, connect):
    rig.script("**Hello** <b>")
    platform = connect("webhook", config=INLINE)
    event = platform.message("ana", "hi")
    responses = [*await asyncio.gather(platform.deliver(event), platform.deliver(event)), await platform.deliver(event)]
    assert [response.json() for response in responses] == [answered("**Hello** <b>")] * 3
    assert len(rig.model.requests) == 1


async def test_with_a_callback_each_message_chooses_where_its_reply_goes(rig, connect):
    rig.script("Here.", "There.")
    platform = connect("webhook")
    assert (await platform.deliver(platform.message("ana", "one", reply="response"))).json() == answered("Here.")
    platform.fail(Answer(503))
    assert (await platform.deliver(event := platform.message("ana", "two"))).json() == {"status": "accepted"}
    shown = await platform.sees("There.")
    assert shown.raw == {"to": "ana", "reply_to": event.extra["id"], "text": "There.", "buttons": []}
    first, again = platform.requests
    assert first.headers["webhook-id"] == again.headers["webhook-id"]
    # It is signed with the same key, and still cannot be played back as a message.
    headers = {name: value for name, value in again.headers.items() if name.startswith("webhook-")}
    assert (await platform.deliver(Event("ana", again.body), headers=headers)).status_code == 400


@pytest.mark.parametrize("why", ["slow", "stopping"])
async def test_a_reply_that_is_not_ready_is_pending_and_is_fetched_later(rig, connect, served, monkeypatch, go_on, why):
    rig.script(lambda body: go_on.wait(30) and "Late.")
    platform = connect("webhook", config=INLINE)
    event = platform.message("ana", "hi")
    with monkeypatch.context() as patch:
        patch.setattr(webhooks, "INLINE_SECONDS", 0.01 if why == "slow" else 60)
        waiting = asyncio.create_task(platform.deliver(event))
        await until(lambda: rig.model.requests)
        if why == "stopping":
            served.site.closing.set()
        response = await waiting
        served.site.closing.clear()
    assert (response.status_code, response.json()) == (202, {"status": "pending"})
    go_on.set()
    assert (await platform.deliver(event)).json() == answered("Late.")
    assert len(rig.model.requests) == 1


async def test_two_requests_in_one_turn_both_get_its_reply(rig, connect, go_on):
    rig.script(lambda body: go_on.wait(30) and call("list_dir"), "Both.")
    platform = connect("webhook", config=INLINE)
    first = asyncio.create_task(platform.deliver(platform.message("ana", "one")))
    await until(lambda: rig.model.requests)
    second = asyncio.create_task(platform.deliver(platform.message("ana", "two")))
    (talk,) = rig.services.conversations.values()
    await until(lambda: rig.services.sessions.queued_ids(talk.session.id))
    go_on.set()
    assert [response.json() for response in await asyncio.gather(first, second)] == [answered("Both.")] * 2


async def test_a_signature_covers_the_id_and_a_recent_timestamp_and_may_be_one_of_several(rig, connect):
    rig.script("Hello.")
    platform = connect("webhook", config=INLINE)
    event, now = platform.message("ana", "hi"), datetime.now(UTC)
    good, dotted = platform.headers(event, at=now), Event("ana", event.body, {"id": "a.1"})
    for headers in (
        platform.headers(event, at=now - timedelta(seconds=400)),
        platform.headers(event, at=now + timedelta(seconds=400)),
        platform.headers(dotted),
        {**good, "webhook-id": "another"},
        {**good, "webhook-timestamp": str(int(now.timestamp()) - 1)},
        {**good, "webhook-signature": good["webhook-signature"].replace("v1,", "v1a,")},
    ):
        assert (await platform.deliver(event, headers=headers)).status_code == 401
    both = " ".join(one["webhook-signature"] for one in (platform.headers(event, forged=True), good))
    assert (await platform.deliver(event, headers={**good, "webhook-signature": both})).json() == answered("Hello.")


async def test_a_shared_conversation_is_one_session_and_no_senders_own(rig, connect):
    rig.script("One.", "Two.", "Three.")
    platform = connect("webhook")
    await platform.say("ana", "a", conversation="ben", sender_name="Ana")
    assert (await platform.sees("One.")).raw["conversation"] == "ben"
    await platform.say("ben", "b", conversation="ben")
    await platform.sees("Two.")
    await platform.say("ben", "c")
    await platform.sees("Three.")
    assert [said(body) for body in rig.model.requests[1:]] == [["Ana: a", "One.", "ben: b"], ["c"]]


async def test_what_is_refused_names_its_cause_and_reaches_no_agent(rig, connect):
    rig.script()
    platform = connect("webhook", config=INLINE)
    for fields, status, cause in (
        ({"sender": "cai"}, 403, "sender_not_allowed"),
        ({"sender": None}, 400, "sender is missing"),
        ({"sender": "#room"}, 400, "cannot begin"),
        ({"sender": "a" * 401}, 400, "sender is not an id"),
        ({"conversation": ""}, 400, "conversation is missing"),
        ({"text": " "}, 400, "text is missing"),
        ({"reply": "callback"}, 400, "callback_url"),
        ({"attachments": [{"data": "é?"}]}, 400, "base64"),
    ):
        body = json.dumps({"sender": "ana", "text": "hi", **fields}).encode()
        response = await platform.deliver(Event("ana", body, {"id": "one"}))
        assert (response.status_code, cause in response.text) == (status, True), response.text
    assert (await platform.deliver(platform.message("ana", "a" * (webhooks.BODY_MB << 20)))).status_code == 413
    await at_rest(rig.services)
    assert rig.model.requests == []


async def test_a_full_conversation_refuses_until_there_is_room(rig, connect, monkeypatch, go_on):
    monkeypatch.setattr(intake, "MOST_WAITING_A_CONVERSATION", 1)
    rig.script(lambda body: go_on.wait(30) and "One.", "Two.")
    platform = connect("webhook")
    await platform.say("ana", "one")
    response = await platform.deliver(event := platform.message("ana", "two"))
    assert (response.status_code, response.headers["retry-after"]) == (429, "5")
    go_on.set()
    await platform.sees("One.")
    await platform.deliver(event)
    await platform.sees("Two.")


async def test_a_webhook_needs_no_api_token_and_opens_nothing_else(rig, connect, served):
    rig.script("Hello.")
    platform = connect("webhook", config=INLINE)
    event, right = platform.message("ana", "hi"), platform.webhook_url
    for path in ("other/webhook/desk", "default/slack/desk", "default/webhook/other"):
        platform.webhook_url = f"{served.url}/webhooks/{path}"
        assert (await platform.deliver(event)).status_code == 404
    async with httpx.AsyncClient(base_url=served.url, trust_env=False, verify=False) as client:
        assert (await client.get("/v1/models")).status_code == 401
        assert (await client.get(right)).status_code == 403
        for path in ("", "default", "default/webhook/desk/more", "%2e%2e/v1/models", "..%2fv1%2fmodels"):
            assert (await client.get(f"/webhooks/{path}")).status_code in (401, 404), path
    platform.webhook_url = right
    assert (await platform.deliver(event)).json() == answered("Hello.")
    rig.configure(channels={"desk": {"enabled": False}})
    assert (await platform.deliver(event)).status_code == 404


async def test_the_check_names_what_is_wrong_with_the_settings(rig, connect):
    connect("webhook")

    async def checked(**config):
        rig.configure(channels={"desk": {"config": config}})
        return await Adapters(rig.services).of(*rig.services.file.current().channels).check()

    assert "easy to guess" in await checked(secret="short")
    for size in (24, 25, 26):
        assert "guess" not in await checked(secret="whsec_" + base64.b64encode(b"k" * size).decode().rstrip("="))
    with pytest.raises(PlatformError, match="callback_url"):
        await checked(callback_url="no url")
    for secret in ("whsec_", "whsec_ab-_cd"):
        with pytest.raises(PlatformError, match="not base64"):
            await checked(secret=secret)


@pytest.mark.parametrize(("language", "program"), [("python", [sys.executable, "-c"]), ("sh", ["sh", "-ec"])])
async def test_the_manuals_examples_get_a_reply(rig, connect, language, program):
    rig.script("On its way.")
    secret = os.urandom(32).hex()
    platform = connect("webhook", allowed_senders=["customer-42"], config={**INLINE, "secret": secret})
    (code,) = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs/webhook.md").read_text(), re.M | re.S)
    env = {"PATH": os.environ["PATH"], "WEBHOOK_SECRET": secret, "WEBHOOK_URL": platform.webhook_url}
    done = await asyncio.to_thread(subprocess.run, [*program, code], env=env, capture_output=True, text=True)
    assert "On its way." in done.stdout, done.stdout + done.stderr
