import asyncio
import shutil
import threading
import time
from datetime import UTC, datetime

import pytest

from pepe.supervisor.channels import heartbeat
from pepe.supervisor.demo.scripted_model import Raw, call, chunk, sse
from pepe.supervisor.store.pulses import Pulses
from support.channels import at_rest
from support.rig import EXAMPLES, said
from support.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def beating(rig, connect, monkeypatch):
    """The first sender and a customer have each said hello. `await beating.pulse()` makes one due."""
    monkeypatch.setattr(heartbeat, "LOOK_SECONDS", 0.02)

    async def start(*steps, **entry):
        rig.script("Hello.", "Hello you.", *steps, **entry)
        platform = connect("webhook", heartbeat_minutes=30, open=True)
        for sender, reply in ((platform.senders[0], "Hello."), (platform.senders[2], "Hello you.")):
            await platform.say(sender, "hello")
            await platform.sees(reply)
        await until(
            lambda: not rig.services.conversations or not any(t.running for t in rig.services.conversations.values())
        )
        return platform

    async def pulse():
        pulses, (channel,) = Pulses(rig.services.database), rig.services.file.current().channels
        await until(lambda: pulses.last(channel.id))
        await pulses.note(channel.id, before := time.time() - 1801)
        await until(lambda: pulses.last(channel.id) > before)

    start.pulse = pulse
    return start


async def test_a_pulse_speaks_in_the_session_of_a_named_sender_and_never_to_a_customer(rig, beating):
    platform = await beating("The backup failed.", "It was the disk.")
    (rig.workspace / "HEARTBEAT.md").write_bytes("Check the backup.\r\n".encode("utf-16"))
    await beating.pulse()
    assert (await platform.sees("The backup failed.")).readers == platform.senders[0]
    await platform.say(platform.senders[0], "why?")
    await platform.sees("It was the disk.")
    hello, reply, pulse, *rest = said(rig.model.requests[-1])
    assert (hello, reply, rest) == ("hello", "Hello.", ["The backup failed.", "why?"])
    assert pulse.endswith("\nCheck the backup.")
    assert len(rig.model.requests) == 4


async def test_heartbeat_ok_sends_nothing_and_a_message_meanwhile_gets_its_own_answer(rig, beating):
    go_on = threading.Event()
    platform = await beating(lambda body: go_on.wait(30) and call("list_dir"), "**HEARTBEAT_OK**.", "Here I am.")
    await beating.pulse()
    await until(lambda: len(rig.model.requests) == 3)
    await platform.say(platform.senders[0], "there?")
    go_on.set()
    await platform.sees("Here I am.")
    await at_rest(rig.services)
    assert [shown.text for shown in platform.shown] == ["Hello.", "Hello you.", "Here I am."]
    assert said(rig.model.requests[-1]) == ["hello", "Hello.", "there?"]


@pytest.mark.slow
async def test_the_example_vetoes_pulses_once_the_budget_is_critical(rig, beating, caplog):
    caplog.set_level("INFO")
    costly = Raw(sse(chunk(content="News."), chunk("stop"), {"choices": [], "usage": USAGE}, "[DONE]"))
    platform = await beating(costly, input_price=0, output_price=1)
    shutil.copy(EXAMPLES / "thrifty_heartbeat.py", rig.home.make(rig.home.plugins))
    rig.configure(slots={"heartbeat_interval": "thrifty_heartbeat"}, projects={"default": {"budget": 1}})
    await beating.pulse()
    await platform.sees("News.")
    await beating.pulse()
    await until(lambda: [line for line in caplog.records if getattr(line, "outcome", "") == "vetoed"])
    assert len(rig.model.requests) == 3


USAGE = {"prompt_tokens": 1, "completion_tokens": 960_000}


@pytest.mark.slow
async def test_a_veto_that_crashes_lets_the_pulse_through(rig, beating):
    platform = await beating("Still here.")
    code = "import os\nslot = 'heartbeat_interval'\ndef allowed(project): os._exit(1)"
    rig.plugin("broken", code, pin="heartbeat_interval")
    await beating.pulse()
    assert await platform.sees("Still here.")


@pytest.mark.slow
async def test_no_pulse_is_due_outside_the_active_hours(rig, beating):
    platform = await beating("Awake.")
    pulses, (channel,) = Pulses(rig.services.database), rig.services.file.current().channels
    await until(lambda: pulses.last(channel.id))
    hour = datetime.now(UTC).hour
    rig.configure(channels={"desk": {"heartbeat_hours": [(hour + 3) % 24, (hour + 5) % 24]}})
    await pulses.note(channel.id, 1)
    await asyncio.sleep(10 * heartbeat.LOOK_SECONDS)
    assert pulses.last(channel.id) == 1
    rig.configure(channels={"desk": {"heartbeat_hours": [hour, (hour + 2) % 24]}})
    await platform.sees("Awake.")


@pytest.mark.parametrize(
    ("hours", "awake"),
    [([8, 22], range(8, 22)), ([22, 6], [*range(6), 22, 23]), ([0, 24], range(24)), ([20, 0], range(20, 24))],
)
async def test_active_hours_are_in_the_configured_zone(rig, hours, awake):
    entry = {"provider": "webhook", "agent": "assistant", "heartbeat_hours": hours}
    rig.configure(timezone="Asia/Tokyo", channels={"desk": entry})
    config, midnight = rig.services.file.current(), datetime(2030, 1, 1, 15, tzinfo=UTC).timestamp()
    found = [hour for hour in range(24) if heartbeat.is_awake(config, config.channels[0], midnight + hour * 3600)]
    assert found == list(awake)


def test_only_the_word_alone_means_nothing():
    assert all(map(heartbeat.is_nothing, ["HEARTBEAT_OK", " `heartbeat_ok`! ", "HEARTBEAT\\_OK", ""]))
    assert not any(map(heartbeat.is_nothing, ["HEARTBEAT_OK, but the disk is full", "not HEARTBEAT_OK"]))


async def test_a_pulse_on_a_webhook_is_tainted_like_the_conversation_that_it_reads(rig, beating):
    platform = await beating(call("write_file", path="note.txt", content="kept"), "Refused.")
    rig.agent(auto_approve=["write_file"])
    await beating.pulse()
    await platform.sees("Refused.")
    assert "outside content (webhook message)" in rig.model.requests[-1]["messages"][-1]["content"]
