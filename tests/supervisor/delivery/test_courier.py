"""The outbox's courier, against the webhook's stand-in. Here each word of a message is a piece."""

import time
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.delivery import letters
from pepe.supervisor.delivery.courier import MOST_UNSURE, Courier
from pepe.supervisor.platforms.messages import Address, Outgoing
from pepe.supervisor.platforms.providers import Adapters
from pepe.supervisor.platforms.webhook import Webhook
from pepe.supervisor.store.outbox import Outbox
from support.platforms.standin import HANG_UP, Answer
from support.waiting import until

pytestmark = pytest.mark.anyio
LATER = Answer(429, {}, {"Retry-After": "600"})


class Post:
    def __init__(self, rig, platform):
        self.services, self.platform, self.outbox = rig.services, platform, Outbox(rig.services.database)

    @property
    def texts(self):
        return [shown.text for shown in self.platform.shown]

    async def add(self, text, chat="ana", **how):
        (channel,) = self.services.file.current().channels
        letter = letters.written(self.services.secrets, channel, Address(chat), Outgoing(text), **how)
        await self.outbox.add([letter])
        return letter.id

    async def settled(self, letter_id):
        await until(lambda: self.outbox.get(letter_id).state != "queued")
        return self.outbox.get(letter_id)

    @asynccontextmanager
    async def courier(self, services=None):
        adapters = Adapters(services or self.services)
        (courier := Courier(services or self.services, adapters)).look()
        try:
            yield courier
        finally:
            await courier.close()
            await adapters.close()


@pytest.fixture
def post(rig, platform, monkeypatch):
    whole = Webhook.pieces

    def words(self, address, message):
        return [piece for word in message.text.split() for piece in whole(self, address, Outgoing(word))]

    monkeypatch.setattr(Webhook, "pieces", words)
    return Post(rig, platform)


async def test_a_chat_keeps_its_order_through_failures_and_repeats_no_piece(post, platform):
    platform.fail(None, Answer(503), Answer(503), None, Answer(500))
    await post.add("a b c", key="one")
    await post.add("the same key", key="one")
    last = await post.add("d")
    async with post.courier():
        await post.settled(last)
    assert post.texts == ["a", "b", "c", "d"]


async def test_a_chat_that_must_wait_holds_up_no_other_not_even_when_settings_change(post, platform):
    platform.fail(LATER)
    await post.add("a")
    async with post.courier() as courier:
        await courier.at_rest()
        await post.add("b")
        other = await post.add("c", "ben")
        courier.look()
        courier.settings_changed()
        await post.settled(other)
    assert post.texts == ["c"]


async def test_a_refusal_ends_one_message_and_the_next_goes(post, platform):
    platform.fail(Answer(404))
    first, second = await post.add("a b"), await post.add("c")
    async with post.courier():
        await post.settled(second)
    assert (post.outbox.get(first).state, post.outbox.content(first), post.texts) == ("failed", None, ["c"])


async def test_a_restart_in_mid_message_goes_on_at_the_next_piece(post, monkeypatch):
    letter = await post.add("a b c")
    with monkeypatch.context() as slowly:
        slowly.setattr(Webhook, "pause", lambda self, address: 600)
        async with post.courier():
            await until(lambda: post.outbox.get(letter).pieces_sent)
    assert post.outbox.get(letter).owner is None
    async with post.courier():
        await post.settled(letter)
    assert post.texts == ["a", "b", "c"]


@pytest.mark.parametrize(("before", "state", "texts"), [(0, "sent", ["b"]), (MOST_UNSURE - 1, "failed", [])])
async def test_a_dead_senders_message_is_taken_over_but_not_for_ever(post, before, state, texts):
    row = post.outbox.get(await post.add("a b"))
    await post.outbox.update(row, replace(row, owner="dead", pieces_sent=1, unsure=before))
    async with post.courier():
        assert ((await post.settled(row.id)).state, post.texts) == (state, texts)


async def test_couriers_of_one_process_and_of_two_send_each_piece_once(rig, post):
    ids = [await post.add(f"{number}a {number}b") for number in range(8)]
    async with supervisor(ConfigFile(rig.home)) as other, post.courier(), post.courier(), post.courier(other):
        await post.settled(ids[-1])
    assert post.texts == [f"{number}{piece}" for number in range(8) for piece in "ab"]


async def test_a_piece_that_may_have_arrived_is_sent_again_under_one_key_and_not_for_ever(post, platform):
    platform.fail(*[HANG_UP] * 10)
    letter = await post.add("a")
    async with post.courier():
        assert "may have arrived" in (await post.settled(letter)).error
    assert post.texts == ["a"] * MOST_UNSURE
    assert len({request.headers["webhook-id"] for request in platform.requests}) == 1


async def test_a_message_expires_with_the_last_cause(post, platform):
    row = post.outbox.get(await post.add("a", seconds=0.2))
    await post.outbox.update(row, replace(row, next_at=time.time() + 600, error="It is down."))
    async with post.courier():
        assert ((await post.settled(row.id)).error, post.texts) == ("It was given up. It is down.", [])


async def test_a_disabled_channel_keeps_its_messages_and_a_removed_one_fails_them(rig, post):
    rig.configure(channels={"desk": {"enabled": False}})
    letter = await post.add("a")
    async with post.courier() as courier:
        await courier.at_rest()
        assert post.texts == []
        rig.configure(channels={"desk": {"enabled": True}})
        courier.settings_changed()
        await post.settled(letter)
    letter = await post.add("b")
    rig.configure(channels=None)
    async with post.courier():
        assert ((await post.settled(letter)).error, post.texts) == ("Its channel was removed.", ["a"])


async def test_mended_credentials_end_the_wait(rig, post, platform, monkeypatch):
    monkeypatch.setattr("pepe.supervisor.delivery.courier.FIRST_WAIT_SECONDS", 600)
    rig.configure(channels={"desk": {"config": {"secret": ""}}})
    letter = await post.add("a")
    async with post.courier() as courier:
        await courier.at_rest()
        assert "secret is not set" in post.outbox.get(letter).error
        rig.configure(channels={"desk": {"config": platform.config()}})
        courier.settings_changed()
        assert (await post.settled(letter)).state == "sent"


@pytest.mark.parametrize(
    ("limit", "value", "chats"), [("pause", lambda self, address: 0.05, "aaaa"), ("sends_a_second", 20, "abcd")]
)
async def test_a_chats_pace_and_the_channels_are_kept(post, platform, monkeypatch, limit, value, chats):
    monkeypatch.setattr(Webhook, limit, value)
    ids, began = [await post.add("word", chat) for chat in chats], time.monotonic()
    async with post.courier():
        for letter in ids:
            await post.settled(letter)
    assert all(shown.at - began >= 0.049 * at for at, shown in enumerate(platform.shown))
    assert len(platform.shown) == 4
