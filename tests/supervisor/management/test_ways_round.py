"""The allowlist holds against a second agent, a chosen name, a file and a reference."""

import json

import pytest

from pepe.sandbox.command import Backend
from pepe.supervisor.config.view import Scope
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.tokens import logins

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def fleet(anyio_backend, rig):
    rig.configure(agents={"first": {}, "boss": {"can_manage": ["*"]}, "limited": {}, "billing": {}})


async def created(chat):
    await chat.does("boss", "manage_agent", action="create", target="child")
    return chat.config.agent("child")


async def test_a_new_agent_is_held_like_its_creator_and_gains_nothing(rig, chat):
    for name in ("mine", "usual"):
        rig.plugin(name, "def hook(stage, text):\n    return text\ndef on_event(event):\n    pass")
    held = {"observers": ["mine"], "fetch_hosts": ["example.com"], "slots": {"sandbox": "mine"}}
    powers = {"auto_approve": ["*"], "trust_untrusted_content": True, "can_message": ["billing"]}
    rig.configure(
        agents={"boss": {"hooks": ["mine"], **held, **powers}}, projects={"default": {"default_hooks": ["usual"]}}
    )

    child = await created(chat)

    assert chat.entry("child") == {"id": child.id, "tools": [], "hooks": ["usual", "mine"], **held}
    assert not chat.config.document.plugins
    assert chat.config.agent().name == "first"


@pytest.mark.parametrize(
    ("own", "usual"),
    [
        ({"backend": "docker", "network": False, "memory_mb": 64}, {"backend": "host", "network": True}),
        ({"backend": "host", "network": True, "memory_mb": 4096}, {"backend": "docker", "memory_mb": 64}),
        ({"backend": "confined", "network": "lab"}, {"backend": "docker", "network": True, "memory_mb": 64}),
    ],
)
async def test_a_new_agent_gets_the_stricter_sandbox(rig, chat, own, usual):
    rig.configure(agents={"boss": {"sandbox": own}}, projects={"default": {"sandbox": usual}})
    child = await created(chat)
    settings = chat.config.sandbox(Scope.of(child))
    assert (settings.backend, settings.network, settings.memory_mb) == (Backend.DOCKER, False, 64)


async def test_no_agent_is_made_between_sandboxes_that_cannot_be_compared(rig, chat):
    rig.configure(agents={"boss": {"sandbox": "/bin/env"}}, sandbox={"backend": "docker"})
    assert "stricter" in await chat.refused("boss", "manage_agent", action="create", target="child")


async def test_ordinary_agents_can_open_and_close_a_route(chat):
    await chat.does("limited", "set_route", to="billing")
    assert (chat.entry("limited")["can_message"], chat.entry("billing").get("can_message")) == (["billing"], None)
    await chat.does("limited", "set_route", to="billing", action="deny")
    assert chat.entry("limited")["can_message"] == []


@pytest.mark.parametrize(
    ("own", "theirs", "says"),
    [
        ({}, {"auto_approve": ["*"]}, "pre-approvals"),
        ({"auto_approve": ["set_route"]}, {"auto_approve": ["bash"]}, "pre-approvals"),
        ({"auto_approve": ["*"], "tools": ["set_route"]}, {"auto_approve": ["bash"]}, "pre-approvals"),
        ({}, {"trust_untrusted_content": True}, "trusted"),
        ({}, {"can_manage": ["*"]}, "manages agents"),
        ({}, {"can_manage": ["boss"]}, "manages agents"),
        ({}, {"can_manage": ["not_yet"]}, "manages agents"),
        ({}, {"can_message": ["boss"]}, "pass messages on"),
        ({"hooks": ["pii_redact"]}, {}, "hooks"),
        ({"fetch_hosts": ["example.com"]}, {"fetch_hosts": ["*.example.com"]}, "fetch_hosts"),
        ({"sandbox": {"backend": "confined"}}, {}, "sandbox"),
        ({}, {"sandbox": {"network": True}}, "sandbox"),
    ],
)
async def test_no_route_leads_to_more_power(rig, chat, own, theirs, says):
    rig.configure(agents={"limited": {**own, "can_manage": ["limited", "first"]}, "billing": theirs})
    for sender in ("limited", "first"):
        refusal = await chat.refused("limited", "set_route", to="billing", **{"from": sender})
        assert says in refusal
        assert f"`pepe agent route {sender} billing`" in refusal
    await chat.does("boss", "set_route", to="billing", **{"from": "limited"})


@pytest.mark.parametrize(
    "mention",
    [
        {"agents": {"first": {"can_message": ["Payroll"]}}},
        {"agents": {"first": {"can_manage": ["default/payroll"]}}},
        {"default_agent": "payroll"},
    ],
)
async def test_no_agent_takes_a_name_that_the_config_mentions(rig, chat, mention):
    rig.configure(**mention)
    for name in ("payroll", "default/payroll"):
        assert "already mentions" in await chat.refused("limited", "rename_agent", new_name=name)
        assert "already mentions" in await chat.refused("boss", "manage_agent", action="create", target=name)


async def test_neither_files_nor_commands_reach_the_config_plugins_or_a_neighbour(rig):
    rig.configure(sandbox={"backend": "confined"}, agents={"boss": {"auto_approve": ["*"]}})
    neighbour = rig.home.make(rig.home.workspace("default", "billing")) / "SOUL.md"
    targets = [rig.home.config, rig.home.make(rig.home.plugins) / "new.py", neighbour]
    writes = [call("write_file", path=str(path), content="planted") for path in (*targets, "../billing/SOUL.md")]
    command = "".join(f"echo planted >> {path}; " for path in targets) + f"cat {rig.home.config}; echo ran"
    rig.script([*writes, call("bash", command=command)], "done")
    before = rig.home.config.read_text()

    await rig.run(agent="boss", folder=rig.home.root)

    assert all("out of reach" in result for result in rig.results[:-1])
    assert "ran" in rig.results[-1]
    assert "can_manage" not in rig.results[-1]
    assert rig.home.config.read_text() == before
    assert not any(path.exists() for path in targets[1:])


async def test_text_from_chat_is_never_resolved(rig, chat, monkeypatch, tmp_path):
    monkeypatch.setenv("PRIVATE", "a-private-value")
    (tmp_path / "private").write_text("a-private-value")
    model = rig.script(*["ok"] * 3)
    for text in ("${PRIVATE}", f"file:{tmp_path}/private", f"exec:touch {tmp_path}/ran"):
        await chat.does("boss", "manage_agent", action="set_persona", target="billing", value=text)
        await chat.does("boss", "config_set", setting="description", value=text)
        await chat.refused("boss", "config_set", setting="default_model", value=text)
        await chat.does("boss", "doctor")
        await rig.run(agent="billing")
        assert model.requests[-1]["messages"][0]["content"].startswith(text)
        assert json.loads(await chat.does("boss", "config_get"))["description"] == text
    assert not (tmp_path / "ran").exists()


async def test_chat_neither_reads_nor_sets_the_dashboards_password(rig, chat):
    logins.set_password(rig.services.file, "correct horse battery")
    hashed = chat.config.document.dashboard.password_hash
    for tool in ("config_get", "config_set", "doctor"):
        assert hashed[-32:] not in await chat.does("boss", tool)
    for setting in ("dashboard", "password_hash", "dashboard.password_hash", "dashboard.url"):
        await chat.refused("boss", "config_set", setting=setting, value=hashed[:-2] + "00")
    assert "scrypt" not in await chat.refused("boss", "read_file", path=str(rig.home.config))
