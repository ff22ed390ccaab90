"""The operator's operations on channels, and what else has to follow them."""

import json
import stat
import time

import pytest

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor import agents
from pepe.supervisor.channels import changes, describing, foresight, trial
from pepe.supervisor.channels.changes import Change
from pepe.supervisor.channels.settings import checked_id
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.server_schema import RetentionEntry
from pepe.supervisor.doctor import examine
from pepe.supervisor.platforms.errors import PlatformError
from pepe.supervisor.retention.pruning import DAY, prune
from pepe.supervisor.store.channel_records import ChannelRecords
from pepe.supervisor.store.contacts import Contact, Contacts
from pepe.supervisor.store.inbox import Inbox, Offer, Poll
from support.channels import PROVIDERS, entry_for, standin_of
from support.platforms.signed_chat import install
from support.platforms.standin import Answer

pytestmark = pytest.mark.anyio

TOKEN = "123456:a-token-that-nobody-may-see"


async def add(rig, name="desk", provider="telegram", settings=None, **fields):
    change = Change({"agent": "assistant", **fields}, {"bot_token": TOKEN} if settings is None else settings)
    return (await changes.add(rig.services, provider, name, change)).channel


def now(rig, name="desk"):
    return changes.find(rig.services.file.current(), name)


def written(rig):
    return json.loads(rig.home.config.read_text())


def key_files(rig):
    return {path.read_text().strip(): stat.S_IMODE(path.stat().st_mode) for path in rig.home.secrets.glob("*")}


async def heard_from(rig, channel_id, conversation="c", days_ago=0):
    contact = Contact(channel_id, conversation, conversation, "1", True, time.time() - days_ago * DAY, "{}")
    offer = Offer(channel_id + conversation, conversation, "{}", contact)
    await Inbox(rig.services.database).accept(channel_id, [offer], most=9, most_a_conversation=9, poll=Poll("7"))


async def test_a_secret_has_a_private_file_for_as_long_as_it_is_used(rig):
    first = await add(rig)
    assert key_files(rig) == {TOKEN: 0o600}
    await changes.update(rig.services, "desk", Change(settings={"bot_token": "9:other"}))
    assert key_files(rig) == {"9:other": 0o600}
    await heard_from(rig, first.id)
    await Contacts(rig.services.database).turned_away(first.id, "2", "", "2")
    await changes.remove(rig.services, "desk")
    assert key_files(rig) == ChannelRecords(rig.services.database).last_heard() == {}
    assert Inbox(rig.services.database).count(first.id) == 0
    assert (await add(rig)).id != first.id


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"name": "DESK"}, "already exists"),
        ({"name": "a b"}, "cannot name a channel"),
        ({"name": "acme/x"}, "no agent 'assistant' in project acme"),
        ({"provider": "telegrm"}, "Did you mean 'telegram'"),
        ({"agent": "nobody"}, "no agent 'nobody'"),
        ({"settings": {}}, "needs --bot-token"),
        ({"settings": {"bot_token": TOKEN}}, "desk has this token already"),
        ({"settings": {"bot_token": "${SAME}"}}, "desk has this token already"),
        ({"settings": {"bot_token": "9:x", "bot_tokn": "x"}}, "no setting 'bot_tokn'"),
        ({"settings": {"bot_token": "9:x", "api_url": "ftp://x"}}, "needs a whole URL"),
        ({"allowed_senders": ["@ana"]}, "no id of a sender"),
        ({"heartbeat_hours": [8, 25]}, "at most 24"),
        ({"id": "c_mine"}, "no field 'id'"),
    ],
)
async def test_a_refused_channel_leaves_nothing_behind(rig, monkeypatch, given, said):
    monkeypatch.setenv("SAME", TOKEN)
    rig.configure(projects={"acme": {}}, agents={"acme/a": {}, "assistant": {}})
    await add(rig)
    before = written(rig), key_files(rig)
    with pytest.raises(PepeError, match=said) as refused:
        await add(rig, **{"name": "second", "settings": {"bot_token": "9:other"}, **given})
    assert TOKEN not in str(refused.value)
    assert (written(rig), key_files(rig)) == before


@pytest.mark.parametrize(
    ("provider", "given"),
    [
        ("telegram", "+1 555 010 0100"),  # its digits are the id of somebody else
        ("telegram", "ana"),
        ("discord", "ana#1234"),
        ("slack", "@ana"),
        ("slack", "C0123456789"),
        ("googlechat", "ana@example.com"),
        ("msteams", "ana@example.com"),
        ("msteams", "7e7e7e7e-0000-4000-8000-00000000007e"),
        ("whatsapp", "ana"),
        ("webhook", "*"),
    ],
)
def test_what_the_platform_never_gives_as_a_senders_id_is_refused(provider, given):
    with pytest.raises(UsageError, match="no id of a sender"):
        checked_id(provider, "approvers", given)


def test_a_senders_id_is_kept_as_the_platform_gives_it():
    cases = [(provider, (one := standin_of(provider).senders[0]), one) for provider in PROVIDERS]
    cases += [("msteams", one.upper(), one) for one in standin_of("msteams").senders]
    cases += [("whatsapp", "+1 (555) 010.0100", "15550100100"), ("telegram", "chat:-100123", "chat:-100123")]
    cases += [("msteams", "29:1aB-c_D", "29:1aB-c_D"), ("whatsapp", "US.1349120865", "US.1349120865")]
    for provider, given, kept in cases:
        assert checked_id(provider, "approvers", given) == kept


async def test_a_disallowed_sender_is_no_approver_either(rig):
    await add(rig, allowed_senders=["15550100"], approvers=["15550100", "2"])
    channel = changes.disallow(rig.services.file, "desk", "allowed_senders", " 15550100")
    assert (channel.entry.allowed_senders, channel.entry.approvers) == ([], ["2"])
    with pytest.raises(UsageError, match="not among"):
        changes.disallow(rig.services.file, "desk", "allowed_senders", "3")


async def test_a_channel_keeps_the_stand_in_when_another_agent_is_added(rig):
    await add(rig)
    await agents.save(rig.services, agents.AgentChange("other", {"tools": []}))
    assert rig.services.file.current().agent_on(now(rig)).name == "assistant"


async def test_a_channel_follows_its_agent_and_never_passes_to_a_namesake(rig):
    rig.configure(agents={"a": {}, "b": {}}, channels={"desk": {"provider": "webhook", "agent": "a"}})
    file, derived = rig.services.file, now(rig).id
    agents.rename_agent(file, "a", "c")
    assert written(rig)["channels"]["desk"] == {"provider": "webhook", "agent": "c", "id": derived}
    assert any("desk has no agent now" in text for text in agents.remove_agent(file, "c").warnings)
    agents.rename_agent(file, "b", "c")
    assert (file.current().agent_on(now(rig)), now(rig).entry.enabled) == (None, False)
    with pytest.raises(UsageError, match="Its agent is gone"):
        await changes.update(rig.services, "desk", Change({"enabled": True}))


async def test_a_rename_gives_no_meaning_to_a_channels_missing_agent(rig):
    rig.configure(agents={"a": {}}, channels={"desk": {"provider": "webhook", "agent": "b"}})
    with pytest.raises(UsageError, match="Correct it first"):
        agents.rename_agent(rig.services.file, "a", "b")


async def test_channels_follow_their_project_and_go_with_it(rig):
    hook = {"provider": "webhook", "project": "acme", "agent": "acme/a"}
    rig.configure(projects={"acme": {}}, agents={"acme/a": {}}, webhooks={"hook": hook})
    file, channel = rig.services.file, await add(rig, agent="acme/a")
    await heard_from(rig, channel.id)
    (warning,) = agents.rename_project(file, "acme", "beta").warnings
    assert "/webhooks/beta/webhook/hook" in warning
    config = file.current()
    assert {one.handle: config.agent_on(one).handle for one in config.channels} == dict.fromkeys(
        ("beta/desk", "beta/hook"), "beta/a"
    )
    agents.remove_agent(file, "beta/a")
    with pytest.raises(UsageError, match="still has channels"):
        agents.remove_project(file, "beta")
    agents.remove_project(file, "beta", force=True)
    await prune(rig.services, RetentionEntry())
    assert file.current().channels == []
    assert key_files(rig) == ChannelRecords(rig.services.database).last_heard() == {}


async def test_contacts_follow_the_retention_of_sessions(rig):
    channel, contacts = await add(rig), Contacts(rig.services.database)
    rows = [(channel.id, "old", 9), (channel.id, "new", 1), ("c_slip", "new", 1), ("c_gone", "old", 31)]
    for row in rows:
        await heard_from(rig, *row)
    await prune(rig.services, RetentionEntry())
    assert [bool(contacts.in_chat(*row[:2])) for row in rows] == [True, True, True, False]
    await prune(rig.services, RetentionEntry(sessions_days=7))
    assert [bool(contacts.in_chat(*row[:2])) for row in rows] == [False, True, True, False]


async def test_other_sections_are_read_as_closed_channels_and_move_when_changed(rig):
    rig.configure(
        agents={"a": {}},
        telegram={"bot_token": "${A}", "allowed_users": [], "heartbeat_minutes": 30, "heartbeat_hours": [8, 22]},
        telegrams={"desk": {"bot_token": "${B}", "agent": "a", "allowed_users": [5], "allowed_chats": [-7]}},
        webhooks={
            "wa": {"provider": "whatsapp", "mode": "support", "allowed_numbers": ["+155"], "config": {"x": 1}},
            "teams": {"provider": "msteams", "config": {"require_mention": False, "service_hosts": ["a", "b"]}},
        },
    )
    bot, desk, wa, teams = rig.services.file.current().channels
    assert (bot.name, bot.entry.config, bot.entry.heartbeat_hours) == ("telegram", {"bot_token": "${A}"}, [8, 22])
    assert [bot.lets_in("5", "5"), desk.lets_in("5", "5"), desk.lets_in("6", "-7")] == [False, True, False]
    assert (wa.lets_in("155", "155"), wa.entry.commands) == (True, False)
    assert (teams.entry.require_mention, teams.entry.config) == (False, {"service_hosts": "a,b"})
    moved = changes.allow(rig.services.file, "desk", "allowed_senders", "6")
    assert (moved.id, moved.entry.allowed_senders, moved.entry.config) == (desk.id, ["5", "6"], desk.entry.config)
    await changes.remove(rig.services, "telegram")
    assert {"channels", "webhooks"} == {"channels", "webhooks", "telegram", "telegrams"} & written(rig).keys()
    assert list(written(rig)["channels"]) == ["desk"]


@pytest.mark.parametrize(
    "sections",
    [
        {"telegram": TOKEN},
        {"telegrams": [TOKEN]},
        {"telegram": {"bot_token": {"x": TOKEN}}},
        {"telegram": {"allowed_users": "5"}},
        {"telegram": {"agent": 5}},
        {"telegram": {"agent": "nobody"}},
        {"telegrams": {"a b": {}}},
        {"telegrams": {"DESK": {}}},
        {"webhooks": {"x": {}}},
        {"webhooks": {"x": {"provider": "slack", "project": "nowhere"}}},
        {"webhooks": {"x": {"provider": "slack", "config": TOKEN}}},
    ],
)
async def test_an_entry_that_cannot_be_read_is_only_a_warning(rig, sections):
    rig.configure(channels={"desk": {"provider": "webhook", "agent": "assistant"}}, **sections)
    warnings = []
    assert [channel.provider for channel in ConfigFile(rig.home, warnings.append).current().channels] == ["webhook"]
    (warning,) = warnings
    assert "is not read as a channel" in warning
    assert TOKEN not in warning


async def test_the_hint_keeps_what_is_approved_and_offers_nothing_strong(rig):
    for name in ("mild", "runs"):
        rig.plugin(name, f"def {name}() -> str:\n    'A tool.'\n    return ''\ntools = [{name}]")
    rig.grant("runs", exec=True)
    tools = ["mild", "runs", "bash", "write_file", "manage_agent"]
    rig.agent(tools=tools, auto_approve=["bash", "write_file"], trust_untrusted_content=["write_file"])
    _, handed, hint, held = await foresight.warnings(rig.services, await add(rig, open=True))
    assert handed.endswith("nobody is asked: write_file.")
    assert hint.endswith("--auto-approve bash,write_file,mild --trust-untrusted-content write_file,mild`")
    assert "refused: runs, bash, manage_agent." in held


async def test_a_message_that_fails_is_reported_by_the_trial_the_state_and_the_doctor(rig, standins):
    program = standins("webhook")
    lost = {"provider": "webhook", "agent": "nobody"}
    rig.configure(channels={"desk": entry_for(program), "lost": lost, "bare": {**lost, "agent": "assistant"}})
    await trial.try_out(rig.services, now(rig), "ana")
    assert [shown.readers for shown in program.shown] == ["ana"]
    program.fail(Answer(410))
    with pytest.raises(PlatformError, match=r"not sent.*410"):
        await trial.try_out(rig.services, now(rig), "ana")
    state = describing.standing(rig.services, now(rig))
    assert (state.queued, state.failed, "410" in state.last_error) == (0, 1, True)
    found = "\n".join([f"{one.level} {one.text}" async for one in examine(rig.services) if one.area == "channels"])
    for line in (
        "warning No `pepe serve`",
        "warning desk: messages out: 0 queued, 1 failed",
        "problem lost: its agent does not exist",
        "problem bare: secret is not set",
        "warning bare: it answers nobody",
    ):
        assert line in found


async def test_a_plugins_channel_takes_the_settings_that_it_declares(rig):
    functions = "".join(f"def {name}(value): ...\n" for name in ("verify", "parse", "deliver"))
    rig.plugin("pager", f'channel = {{"secrets": {{"key": "Signs."}}, "settings": {{"room": "Where."}}}}\n{functions}')
    with pytest.raises(UsageError, match="needs --set room=VALUE"):
        await add(rig, provider="pager", settings={"key": "a-pin"})
    channel = await add(rig, provider="pager", settings={"key": "a-pin", "room": "7"})
    assert (key_files(rig), channel.entry.config["room"]) == ({"a-pin": 0o600}, "7")


async def test_a_secret_that_is_bound_to_the_plugin_is_not_asked_of_its_channel(rig, monkeypatch):
    install(rig)
    given = {"signing_secret": "what-it-signs-with", "api_url": "http://127.0.0.1/api"}
    with pytest.raises(UsageError, match=r"needs --set api_token=VALUE\.\n  api_token: \w"):
        await add(rig, provider="signed_chat", settings=given)
    monkeypatch.setenv("CHAT_TOKEN", "the-token-of-the-bot")
    rig.configure(plugins={"signed_chat": {"secrets": {"api_token": "${CHAT_TOKEN}"}}})
    channel = await add(rig, provider="signed_chat", settings=given)
    assert channel.entry.config["signing_secret"].startswith("file:")
    assert "has all that it needs" in await trial.try_out(rig.services, channel)
    assert [text async for level, text in foresight.findings(rig.services) if level == "problem"] == []
