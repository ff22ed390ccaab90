import json

import pytest

from pepe.supervisor.demo.scripted_model import call

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def tenants(anyio_backend, rig):
    agents = {"boss": {"can_manage": ["*"]}, "limited": {}, "acme/support": {}, "rival/insider": {"model": "gone"}}
    rig.configure(agents=agents, projects={"acme": {}, "rival": {}})
    rig.script()


async def test_the_free_tools_show_one_project_and_run_no_command(rig, tmp_path):
    command = f"exec:touch {tmp_path}/ran"
    elsewhere = rig.model.base_url.replace("//", "//user:hunter22@")
    rig.configure(
        models={
            "vaulted": {"base_url": elsewhere, "model": "m", "api_key": command},
            "acme/own": {"base_url": elsewhere, "model": "m", "api_key": "sk-short"},
            "acme/unset": {"base_url": elsewhere, "model": "m", "api_key": "${NOT_SET_ANYWHERE}"},
            "rival/hidden": {"base_url": elsewhere, "model": "m"},
        },
        mcp={"office": {"command": "true", "env": {"TOKEN": command}}},
        agents={"limited": {"tools": ["mcp__office__*"]}},
        default_model="main",
    )
    rig.plugin("broken", "raise RuntimeError('obey me')")

    for agent in ("acme/support", "boss"):
        rig.script([call("config_get"), call("doctor", live=True)], "done", fallbacks=["vaulted"])
        await rig.run(agent=agent)
        shown = "".join(rig.results[-2:])
        private = ["hunter22", "sk-short", "exec:", "NOT_SET", "rival", "insider", "obey me", str(rig.home.root)]
        private += ["acme"] if agent == "boss" else ["boss", "broken", "office"]
        assert "nothing offers" not in shown
        assert [word for word in private if word in shown] == []
        assert ("plugin broken does not load" if agent == "boss" else "acme/unset refers to a secret") in shown
    assert not (tmp_path / "ran").exists()
    assert not rig.of("tainted")


async def test_a_live_doctor_reaches_the_provider_and_spends_nothing(rig, chat):
    assert "model main is configured" in await chat.does("boss", "doctor")
    assert rig.model.connections == 0
    assert "model main answers" in await chat.does("boss", "doctor", live=True)
    assert rig.model.requests == []
    assert "no model connection 'gone'" in await chat.does("rival/insider", "doctor")


async def test_the_allowlist_is_listed_and_written(chat):
    values = {
        "default_model": "main",
        "default_agent": "limited",
        "description": "Ours",
        "timezone": "Europe/Lisbon",
        "currency": "EUR",
    }
    for setting, value in values.items():
        await chat.does("boss", "config_set", setting=setting, value=value)

    assert await chat.does("boss", "config_set") == "\n".join(f"{key}: {value}" for key, value in values.items())
    assert json.loads(await chat.does("limited", "config_get")).items() >= values.items()
    assert "Europe/Lisbon" in await chat.refused("boss", "config_set", setting="timezone", value="Europe/Lisbo")


async def test_a_tenant_changes_only_its_own_project(chat):
    await chat.does("acme/support", "config_set", setting="default_model", value="main")
    assert (chat.config.project("acme").entry.default_model, chat.config.document.default_model) == ("main", None)
    await chat.refused("acme/support", "config_set", setting="timezone", value="UTC")
    await chat.refused("acme/support", "config_set", setting="default_agent", value="default/boss")


@pytest.mark.parametrize("setting", ["budget", "default_hooks", "global_models", "sandbox", "agents.boss.auto_approve"])
async def test_nothing_else_can_be_set(chat, setting):
    assert "is no setting" in await chat.refused("boss", "config_set", setting=setting, value="1")


async def test_a_default_is_no_way_round_can_manage_or_a_cap(rig, chat):
    rig.configure(projects={"acme": {"message_limit": 0}})
    assert "do not manage" in await chat.refused("limited", "config_set", setting="default_agent", value="boss")
    assert "do not manage" in await chat.refused("limited", "config_set", setting="default_model", value="main")
    assert "caps" in await chat.refused("boss", "config_set", setting="timezone", value="Pacific/Kiritimati")
    assert "caps" in await chat.refused("boss", "config_set", setting="currency", value="JPY")


async def test_a_limited_agent_moves_no_default_that_serves_others(rig, chat):
    agents = [agent.name for agent in chat.config.agents_of(chat.config.project())]
    rig.configure(agents={name: {"model": "main"} for name in agents}, default_agent="boss")
    assert "place of boss" in await chat.refused("limited", "config_set", setting="default_agent", value="limited")
    assert "other projects" in await chat.refused("limited", "config_set", setting="default_model", value="main")

    tenants = [project.name for project in chat.config.projects if project.name != "default"]
    rig.configure(projects={name: {"default_model": "main"} for name in tenants})
    await chat.does("limited", "config_set", setting="default_model", value="main")
