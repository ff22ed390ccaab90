import asyncio

import pytest
from filelock import FileLock, Timeout

from pepe.protocol.errors import UsageError
from pepe.supervisor import agents
from pepe.supervisor.agents import AgentChange, change_tools, save, set_project
from pepe.supervisor.tools.registry import BUILTIN_NAMES

pytestmark = pytest.mark.anyio

MODEL = {"base_url": "http://127.0.0.1:1/v1", "model": "m"}


@pytest.fixture
def services(rig):
    rig.configure(
        projects={"acme": {}},
        models={"main": MODEL, "acme/theirs": MODEL},
        agents={"bot": {"id": "a_bot", "tools": ["bash"]}, "acme/clerk": {"id": "a_clerk"}},
    )
    return rig.services


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (AgentChange("x", {"triage_model": "mian"}), "Did you mean 'main'"),
        (AgentChange("x", {"simple_model": "acme/theirs"}), "no model connection"),
        (AgentChange("x", {"fallbacks": ["main", "theirs"]}), "no model connection 'theirs'"),
        (AgentChange("x", {"can_message": ["bott"]}), "Did you mean 'bot'"),
        (AgentChange("x", {"can_message": ["X"]}), "cannot message itself"),
        (AgentChange("x", {"can_message": ["*"]}), "no agent '\\*'"),
        (AgentChange("x", {"can_message": ["acme/clerk"]}), "nothing crosses a project"),
        (AgentChange("x", {"can_manage": ["a_clerk"]}), "no agent 'a_clerk' in project default. See"),
        (AgentChange("x", {"can_manage": ["clerk"]}), "no agent 'clerk' in project default. See"),
        (AgentChange("x", {"hooks": ["pii_redcat"]}), "Did you mean 'pii_redact'"),
        (AgentChange("x", {"fetch_hosts": ["https://example.com"]}), "write a host alone"),
        (AgentChange("x", {"fetch_hosts": ["example.com:8443"]}), "write a host alone"),
        (AgentChange("x", {"fetch_hosts": ["example.*"]}), "write a host alone"),
        (AgentChange("x", {"descripton": "d"}), "Did you mean 'description'"),
        (AgentChange("bot", {"id": "a_other"}), "no field 'id'"),
        (AgentChange("x", {"micro_compaction": "yes"}), "write true or false"),
        (AgentChange("a_clerk", {}), "is an id"),
        (AgentChange("A_BOT", {}), "is an id"),
        (AgentChange("acme/../x", {}), "cannot name an agent"),
        (AgentChange("acm/x", {}, project="default"), "is not in project default"),
        (AgentChange("x", {}, project=""), "no project ''"),
        (AgentChange("bot", {}, project="", must="exist"), "no project ''"),
        (AgentChange("bot", {}, must="be_new"), "already exists"),
        (AgentChange("bott", {}, must="exist"), "Did you mean 'bot'"),
    ],
)
async def test_a_bad_change_is_explained_and_changes_nothing(services, everything, change, complaint):
    before = everything()
    with pytest.raises(UsageError, match=complaint):
        await save(services, change)
    assert everything() == before


async def test_a_new_agent_is_limited_and_may_name_itself(services, raw):
    plain = (await save(services, AgentChange("plain", {}))).agent
    assert (plain.entry.tools, plain.entry.auto_approve, plain.entry.can_manage) == (list(BUILTIN_NAMES), [], None)
    await save(services, AgentChange("boss", {"can_manage": ["BOSS", "a_bot", "default/bot"]}))
    assert raw()["agents"]["boss"]["can_manage"] == ["boss", "bot"]
    await save(services, AgentChange("boss", {"can_manage": None}))
    assert "can_manage" not in raw()["agents"]["boss"]
    assert services.file.current().agent().name == "bot"


async def test_tool_changes_made_at_once_all_count(services):
    names = ["read_file", "list_dir", "fetch_url", "web_search"]
    await asyncio.gather(*(change_tools(services, "bot", add=[name]) for name in names))
    changed = await change_tools(services, "bot", remove=["bash"], add=["list_dir"])
    assert sorted(changed.entry.tools) == sorted(names)
    with pytest.raises(UsageError, match="Did you mean 'bash'"):
        await change_tools(services, "bot", remove=["bsah"])
    assert len((await change_tools(services, "acme/clerk", remove=["bash"])).entry.tools) == len(BUILTIN_NAMES) - 1


@pytest.mark.parametrize(
    "change",
    [
        lambda services, guard: save(services, AgentChange("new", {}), guard=guard),
        lambda services, guard: change_tools(services, "bot", add=["read_file"], guard=guard),
        lambda services, guard: set_project(services, "acme", {"budget": 1}, guard=guard),
        lambda services, guard: agents.set_route(services.file, "bot", "other", guard=guard),
        lambda services, guard: agents.set_managed(services.file, "bot", "*", guard=guard),
        lambda services, guard: agents.set_default_agent(services.file, "other", guard=guard),
        lambda services, guard: agents.rename_agent(services.file, "bot", "new", guard=guard),
        lambda services, guard: agents.remove_agent(services.file, "bot", guard=guard),
        lambda services, guard: agents.rename_project(services.file, "acme", "new", guard=guard),
        lambda services, guard: agents.remove_project(services.file, "acme", force=True, guard=guard),
    ],
)
async def test_a_guard_runs_under_the_lock_and_its_refusal_changes_nothing(rig, services, everything, change):
    def guard(config):
        with pytest.raises(Timeout):
            FileLock(rig.home.locks / "config.lock", timeout=0).acquire()
        raise UsageError(f"not with {len(config.agents)} agents")

    rig.configure(agents={"other": {}})
    before = everything()
    with pytest.raises(UsageError, match="not with 3 agents"):
        await change(services, guard)
    assert everything() == before


async def test_the_owner_is_only_ever_the_first_agent(rig):
    stand_in = rig.services.file.current().agent()
    (rig.workspace / "MEMORY.md").write_text("from before setup")
    owner = (await agents.add_owner(rig.services, stops_after_outside_content=True)).agent
    assert (owner.id, (rig.workspace / "MEMORY.md").read_text()) == (stand_in.id, "from before setup")
    agents.rename_agent(rig.services.file, "assistant", "mine")
    with pytest.raises(UsageError, match="an agent already"):
        await agents.add_owner(rig.services, stops_after_outside_content=False)


@pytest.mark.parametrize(
    ("name", "fields", "complaint"),
    [
        ("acme", {"default_agent": "bot"}, "no agent 'bot' in project acme"),
        ("acme", {"default_agent": "default/bot"}, "nothing crosses"),
        ("default", {"default_model": "acme/theirs"}, "no model connection"),
        ("acme", {"default_model": "main", "global_models": False}, "global_models off"),
        ("default", {"global_models": False}, "the default project's own"),
        ("acme", {"budget": -1}, "at least 0"),
        ("acme", {"budget_alert_at": 80}, "at most 1"),
        ("acme", {"message_limit": 1.5}, "whole number"),
        ("acme", {"budgte": 1}, "Did you mean 'budget'"),
        ("acmee", {"budget": 1}, "Did you mean 'acme'"),
    ],
)
async def test_a_bad_project_setting_changes_nothing(services, everything, name, fields, complaint):
    before = everything()
    with pytest.raises(UsageError, match=complaint):
        await set_project(services, name, fields)
    assert everything() == before


async def test_turning_global_models_off_says_what_stops_working(rig, services):
    rig.configure(agents={"acme/clerk": {"model": "theirs", "triage_model": "main"}})
    warnings = await set_project(services, "acme", {"global_models": False})
    assert warnings == ["The triage_model of acme/clerk is main, which the project can no longer use."]


async def test_every_kind_of_host_can_be_listed(services):
    hosts = ["Example.com.", "*.example.com", "bücher.example", "203.0.113.7", "2001:db8::1", "[2001:db8::1]"]
    assert (await save(services, AgentChange("bot", {"fetch_hosts": hosts}))).agent.entry.fetch_hosts == hosts


async def test_a_prompt_that_will_not_be_used_gets_a_warning(services, home, put):
    async def warnings(**fields):
        return " ".join((await save(services, AgentChange("bot", {"system_prompt": "New.", **fields}))).warnings)

    assert await warnings() == ""
    put(home.workspace("default", "bot"), "Old.", "SOUL.md")
    assert "SOUL.md, which outranks" in await warnings()
    assert "Langfuse, which outranks" in await warnings(langfuse_prompt="bot")


async def test_a_short_name_in_another_project_is_offered_to_the_operator(services):
    await save(services, AgentChange("acme/qa", {}))
    with pytest.raises(UsageError, match="Did you mean 'acme/qa'"):
        services.file.current().agent("qa")
