import re

import pytest
from playwright.async_api import expect

from pepe.supervisor.channels import changes
from pepe.supervisor.channels.changes import Change
from pepe.supervisor.config.channel_schema import ChannelEntry
from pepe.supervisor.dashboard.pages.channels_forms import SWITCHES
from pepe.supervisor.platforms.providers import BUILTIN
from support.channels import at_rest
from support.dashboard import HOSTILE
from support.platforms.signed_chat import install
from support.platforms.standin import Answer
from support.waiting import until

pytestmark = pytest.mark.anyio


def desk(rig):
    return changes.find(rig.services.file.current(), "desk")


def typed(standin, **more):
    return {f"config.{key}": value for key, value in {**standin.config(), **more}.items()}


async def its_page(rig, panel):
    return await panel.open(f"channels/{desk(rig).id}")


@pytest.mark.parametrize("provider", [*BUILTIN, "signed_chat"])
async def test_a_channel_is_added_and_tested_and_shows_no_secret(rig, served, panel, standins, provider):
    standin = standins(provider)
    if provider not in BUILTIN:
        install(rig)
    (link,) = [link for link in (await panel.open("channels/+")).links if link.endswith(f"/{provider}")]
    page = await panel.submit(await panel.open(link), "channel", name="no good", **typed(standin))
    assert list(page.errors) == ["name"]
    pages = [page, await panel.submit(page, "channel", name="desk", **typed(standin))]
    assert "Added the channel desk." in pages[-1].text
    assert (f"{served.url}{desk(rig).path}" in pages[-1].text) == (provider != "telegram")
    assert "The channel is closed, and answers nobody." in pages[-1].text
    before = rig.home.config.read_text()
    pages.append(await panel.submit(pages[-1], "channel"))
    assert "Nothing was changed." in pages[-1].text
    assert rig.home.config.read_text() == before
    pages.append(await panel.submit(pages[-1], "trial"))
    assert pages[-1].status == 200
    assert [one for one in standin.secrets for text in (before, *(page.html for page in pages)) if one in text] == []


async def test_every_field_of_the_schema_can_be_set_and_unset(rig, panel, connect):
    connect("webhook")
    rig.configure(agents={"assistant": {}, "other": {}})
    page, other = await its_page(rig, panel), rig.services.file.current().agent("other")
    given = {
        "agent": (other.id, "other"),
        "allowed_senders": ("a,b\r\n c \r\n", ["a,b", "c"]),
        "allowed_chats": ("room", ["room"]),
        "approvers": ("boss", ["boss"]),
        "approval_timeout_ms": ("90s", 90_000),
        "require_mention": (False, False),
        "commands": (False, False),
        "ephemeral": (True, True),
        "session_ttl_min": ("30", 30),
        "heartbeat_minutes": ("600", 600),
        "heartbeat_hours": ("8-22", [8, 22]),
    }
    buttons = {key for key, _, _ in SWITCHES.values()}
    assert {*given, *buttons, "id", "provider", "config"} == set(ChannelEntry.model_fields)
    assert set(given) <= {attributes.get("name") for _, attributes in page.tags}
    page = await panel.submit(page, "channel", **{key: text for key, (text, _) in given.items()})
    assert {key: getattr(desk(rig).entry, key) for key in given} == {key: value for key, (_, value) in given.items()}
    page = await panel.submit(page, "channel")
    assert "Nothing was changed." in page.text
    await panel.submit(page, "channel", approval_timeout_ms="", heartbeat_hours="", approvers="")
    assert not {"approval_timeout_ms", "heartbeat_hours", "approvers"} & desk(rig).entry.model_fields_set


async def test_a_wrong_value_is_explained_beside_its_field(rig, panel, connect):
    connect("slack")
    page, before = await its_page(rig, panel), rig.home.config.read_text()
    wrong = {
        "allowed_chats": "general",
        "approvers": "*",
        "approval_timeout_ms": "5",
        "session_ttl_min": "0",
        "heartbeat_minutes": "-1",
        "heartbeat_hours": "8-8",
        "config.api_url": "nowhere",
        "agent": "gone",
    }
    for field, value in wrong.items():
        given = {field: value, "ephemeral": True, "config.signing_secret": "a-new-secret"}
        refused = await panel.submit(page, "channel", **given)
        assert (refused.status, list(refused.errors), refused.value("channel", field)) == (422, [field], value)
        assert "a-new-secret" not in refused.html
    assert rig.home.config.read_text() == before


async def test_a_change_made_meanwhile_is_reported_or_survives(rig, panel, connect):
    connect("webhook")
    page = await its_page(rig, panel)
    await changes.update(rig.services, "desk", Change({"session_ttl_min": 5}, {"secret": "the-second-secret"}))
    refused = await panel.submit(page, "channel", session_ttl_min="9", **{"config.secret": "the-third-secret"})
    assert set(refused.errors) == {"session_ttl_min", "config.secret"}
    assert "meanwhile to “5”" in refused.error("session_ttl_min")
    await panel.submit(page, "channel", ephemeral=True)
    assert (desk(rig).entry.session_ttl_min, desk(rig).entry.ephemeral) == (5, True)
    assert "No channels yet" in (await panel.submit(page, "remove")).text
    assert (await panel.submit(page, "channel", commands=False)).status == 404
    assert not rig.services.file.current().channels


async def test_a_made_secret_is_shown_once_and_a_url_with_a_key_is_write_only(rig, panel, standins):
    callback = {"config.callback_url": f"{standins('webhook').url}/replies?key=hush-hush"}
    page = await panel.submit(await panel.open("channels/+/webhook"), "channel", name="desk", **callback)
    secret = re.search(r"whsec_[\w+/]{44}", page.text)[0]
    assert rig.services.secrets.peek(desk(rig).entry.config["secret"]) == secret
    page = await its_page(rig, panel)
    assert "whsec_" not in page.html
    hidden = [given["name"] for _, given in page.tags if given.get("type") == "password"]
    assert hidden == ["config.secret", "config.callback_url"]
    assert f"Now {desk(rig).entry.config['secret']}." in page.text
    assert "hush-hush" not in page.html
    await panel.submit(page, "channel", unset="callback_url")
    assert list(desk(rig).entry.config) == ["secret"]


async def test_a_channel_whose_plugin_is_gone_hides_its_settings_and_can_be_disabled(rig, panel):
    rig.configure(channels={"desk": {"provider": "gone", "agent": "assistant", "config": {"word": "hush-hush"}}})
    page = await its_page(rig, panel)
    assert "There is no provider 'gone'" in page.text
    assert "hush-hush" not in page.html
    page = await panel.submit(page, "disable")
    assert not desk(rig).entry.enabled
    await panel.submit(page, "enable")
    assert desk(rig).entry.enabled


async def test_a_failed_test_shows_in_the_queue_and_a_good_one_arrives(rig, panel, connect):
    standin = connect("webhook")
    standin.fail(Answer(400))
    page = await panel.submit(await its_page(rig, panel), "trial", to="ana")
    assert page.status == 422
    assert "the message was not sent" in page.text
    assert "Failed 1never sent" in page.text
    assert "Last error in sending" in page.text
    assert "Sent a message to ana." in (await panel.submit(page, "trial", to="ana")).text
    assert [shown.text for shown in standin.shown] == ["This is a test of the channel desk."]


@pytest.mark.slow
async def test_a_stranger_appears_and_is_allowed_and_opening_asks_first(rig, tab, connect):
    rig.script("welcome")
    standin, asked = connect("webhook"), []
    tab.on("dialog", lambda dialog: asked.append(dialog.message))
    await tab.goto(f"channels/{desk(rig).id}")
    await standin.deliver(standin.message("cai", "hello", sender_name=HOSTILE))
    await tab.get_by_role("button", name="Allow").click()
    await expect(tab.get_by_text("It answers 3 senders.")).to_be_visible()
    await standin.say("cai", "hello")
    await standin.sees("welcome")
    await at_rest(rig.services)
    await tab.get_by_role("button", name="Open to anyone").click()
    await expect(tab.get_by_text("It is open to anyone.")).to_be_visible()
    assert "share the memory and files of assistant" in asked[-1]
    await tab.get_by_role("button", name="Close to strangers").click()
    await until(lambda: not desk(rig).entry.open)
