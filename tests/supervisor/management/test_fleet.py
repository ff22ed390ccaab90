import asyncio
import json

import pytest
from filelock import FileLock, Timeout

from pepe.sandbox.folder import Folder
from pepe.supervisor.core import BUILTIN_TOOLS
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.management import claims
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.tools.registry import BUILTIN_NAMES

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def fleet(anyio_backend, rig):
    agents = {"boss": {"can_manage": ["*"]}, "support": {"tools": ["read_file"]}, "billing": {}, "acme/theirs": {}}
    rig.configure(agents=agents, projects={"acme": {}})


async def test_the_registry_names_every_builtin_tool():
    assert tuple(BUILTIN_TOOLS) == BUILTIN_NAMES


async def test_an_agent_is_built_step_by_step_and_then_runs(rig, chat):
    rig.script()
    fast = rig.script("hello", name="fast")
    steps = [
        ("create", None),
        ("set_persona", "You research with care."),
        ("set_model", "fast"),
        ("add_tool", "web_search"),
        ("add_tool", "memory_search"),
        ("remove_tool", "web_search"),
        ("remember", "Refunds over 200\nneed a person."),
    ]
    for action, value in steps:
        await chat.does("boss", "manage_agent", action=action, target="researcher", value=value)
    await chat.does("boss", "manage_agent", action="set_flag", target="researcher", flag="skill_learning", value="on")

    await rig.run(agent="researcher")

    assert fast.requests[0]["messages"][0]["content"].startswith("You research with care.")
    assert [tool["function"]["name"] for tool in fast.requests[0]["tools"]] == ["memory_search"]
    assert "Refunds over 200 need a person." in await chat.does("researcher", "memory_search", query="refunds")
    assert chat.entry("researcher").keys() == {"id", "tools", "system_prompt", "model", "skill_learning"}
    assert json.loads(await chat.does("boss", "manage_agent", action="get", target="researcher"))["skill_learning"]
    assert chat.config.agent().name == "boss"


@pytest.mark.parametrize(
    ("can_manage", "manages", "creates"),
    [
        (None, ["boss"], []),
        ([], [], []),
        (["support", "new", "acme/theirs"], ["support"], ["new"]),
        (["*"], ["boss", "support", "billing"], ["new", "newer"]),
    ],
)
async def test_the_four_meanings_of_can_manage(rig, chat, can_manage, manages, creates):
    rig.configure(agents={"boss": {"can_manage": can_manage}})
    listed = await chat.does("boss", "manage_agent", action="list")
    assert listed == ("\n".join(manages) or "You manage no agent.")
    for target in ("boss", "support", "billing", "acme/theirs", chat.config.agent("acme/theirs").id):
        attempt = chat.does if target in manages else chat.refused
        await attempt("boss", "manage_agent", action="set_persona", target=target, value="x")
        await attempt("boss", "manage_agent", action="remember", target=target, value="x")
        await attempt("boss", "set_route", to="billing", action="deny", **{"from": target})
    for target in ("new", "newer", "acme/new", "../x", "Support"):
        await (chat.does if target in creates else chat.refused)("boss", "manage_agent", action="create", target=target)
    on_itself = chat.does if "boss" in manages else chat.refused
    await on_itself("boss", "enable_tool", name="bash")
    await on_itself("boss", "rename_agent", new_name="chief")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"action": "set_modle"}, "Did you mean 'set_model'?"),
        ({"action": "set_model", "target": "suport", "value": "x"}, "Did you mean 'support'?"),
        ({"action": "set_model", "value": "${HOME}"}, "no model connection"),
        ({"action": "add_tool", "value": "web_serch"}, "Did you mean 'web_search'?"),
        ({"action": "add_tool", "value": "*"}, "no tool"),
        ({"action": "remove_tool", "value": "bash"}, "has no tool"),
        ({"action": "set_flag", "flag": "trust_untrusted_content", "value": "on"}, "is no flag"),
        ({"action": "set_flag", "flag": "exempt_message_limit", "value": "on"}, "is no flag"),
        ({"action": "set_flag", "flag": "skill_learning", "value": "maybe"}, "on, off"),
        ({"action": "remember", "value": "x" * 2001}, "2,000 characters"),
        ({"action": "remember"}, "needs 'value'"),
        ({"action": "create"}, "already exists"),
    ],
)
async def test_bad_input_changes_nothing(chat, arguments, says):
    assert says in await chat.refused("boss", "manage_agent", **{"target": "support", **arguments})


async def test_a_persona_replaces_a_soul_file_but_not_langfuse(rig, chat):
    model = rig.script("hello")
    rig.configure(agents={"billing": {"langfuse_prompt": "billing"}})
    workspace = rig.home.make(rig.home.workspace("default", "support"))
    (workspace / "SOUL.md").write_text("Old soul.", encoding="utf-16")

    await chat.does("boss", "manage_agent", action="set_persona", target="support", value="New soul.")
    await rig.run(agent="support")

    assert model.requests[0]["messages"][0]["content"].startswith("New soul.")
    assert (workspace / "SOUL.previous.md").read_text() == "Old soul."
    assert "Langfuse" in await chat.refused("boss", "manage_agent", action="set_persona", target="billing", value="x")


@pytest.mark.parametrize(
    ("action", "name"), [("remember", "MEMORY.md"), ("set_persona", "SOUL.md"), ("get", "SOUL.md")]
)
async def test_a_link_in_the_targets_workspace_is_not_followed(rig, chat, action, name):
    (rig.home.make(rig.home.workspace("default", "support")) / name).symlink_to(rig.home.config)
    assert "link" in await chat.refused("boss", "manage_agent", action=action, target="support", value="x")


async def test_an_enabled_tool_comes_with_the_next_message(rig):
    rig.configure(agents={"support": {"tools": ["enable_tool"], "auto_approve": ["enable_tool"]}})
    rig.script(call("enable_tool", name="list_dir"), call("list_dir"), "done", call("list_dir"), "done")

    await rig.run(agent="support")
    await rig.run(agent="support")

    assert [event.error for event in rig.of("tool_result")] == [False, True, False]


async def test_a_rename_moves_the_workspace_and_keeps_routes(rig, chat):
    rig.configure(agents={"billing": {"can_message": ["support"]}})
    await chat.does("support", "write_file", path="workspace/note", content="kept")

    await chat.does("support", "rename_agent", new_name="scout")

    assert await chat.does("scout", "read_file", path="workspace/note") == "kept"
    assert chat.entry("billing")["can_message"] == ["scout"]


@pytest.mark.parametrize("change", [{"can_manage": []}, {"id": "a_namesake"}])
@pytest.mark.parametrize("late", [False, True])
async def test_authority_is_lost_in_mid_turn(rig, chat, monkeypatch, change, late):
    """`late`: after the tool's first look at the config, so that only the check under the lock can see it."""
    step, tools_for = call("manage_agent", action="add_tool", target="support", value="bash"), claims.tools_for

    def demoted(then):
        rig.configure(agents={"boss": change})
        return then

    if late:
        monkeypatch.setattr(claims, "tools_for", lambda *arguments: demoted(tools_for(*arguments)))
    rig.script(step if late else lambda body: demoted(step), "done")

    await rig.run(agent="boss", allow=["manage_agent"])

    assert "do not manage" in rig.results[0] or "removed" in rig.results[0]
    assert chat.entry("support")["tools"] == ["read_file"]


async def test_a_tainted_run_plants_nothing_in_another_agent(rig):
    rig.configure(agents={"boss": {"auto_approve": ["*"]}})
    actions = ("set_persona", "remember", "create")
    rig.script([call("manage_agent", action=action, target="support", value="planted") for action in actions], "done")

    await rig.run(agent="boss", outside=[Outside("fetch_url")])

    assert len(rig.of("tool_denied")) == 3
    assert "planted" not in rig.home.config.read_text()
    assert not rig.home.workspace("default", "support").exists()


async def test_a_tenant_cannot_enable_what_holds_the_operators_rights(rig, chat):
    for name in ("plain", "keyed"):
        rig.plugin(name, f"def {name}_tool() -> str:\n    'A tool.'\n    return ''\ntools = [{name}_tool]")
    rig.grant("keyed", hosts=["api.example.com"])

    assert "no tool" in await chat.refused("acme/theirs", "enable_tool", name="keyed_tool")
    await chat.does("acme/theirs", "enable_tool", name="plain_tool")
    await chat.does("support", "enable_tool", name="keyed_tool")


async def test_no_persona_that_a_person_wrote_is_lost(rig, chat):
    workspace = rig.home.make(rig.home.workspace("default", "support"))
    for written in ("First.", "Second."):
        (workspace / "SOUL.md").write_text(written)
        for persona in ("A draft.", "A better draft."):
            await chat.does("boss", "manage_agent", action="set_persona", target="support", value=persona)
    files = {path.name: path.read_text() for path in workspace.iterdir()}
    assert files == {"SOUL.md": "A better draft.\n", "SOUL.previous.md": "First.", "SOUL.previous-2.md": "Second."}


async def test_facts_are_added_under_a_lock_that_other_processes_see(rig, chat, monkeypatch):
    write = Folder.write

    def write_if_locked(*arguments):
        with pytest.raises(Timeout):
            FileLock(rig.home.locks / "config.lock").acquire(blocking=False)
        write(*arguments)

    monkeypatch.setattr(Folder, "write", write_if_locked)
    facts = [f"fact {number}" for number in range(5)]
    await asyncio.gather(
        *(chat.does("boss", "manage_agent", action="remember", target="support", value=fact) for fact in facts)
    )
    memory = (rig.home.workspace("default", "support") / "MEMORY.md").read_text()
    assert sorted(memory.splitlines()) == [f"- {fact}" for fact in facts]


async def test_a_route_that_cannot_be_used_yet_says_why(chat):
    assert "until it is given the tool" in await chat.does("boss", "set_route", to="billing", **{"from": "support"})
    assert await chat.does("boss", "set_route", to="billing") == "boss can now message billing."


@pytest.mark.slow
async def test_a_change_starts_no_server_that_it_does_not_concern(rig, tmp_path):
    async def fails(agent, *calls):
        rig.script(calls, "done")
        rig.events.clear()
        await rig.run(agent=agent, allow=["enable_tool", "manage_agent"])
        return [event.error for event in rig.of("tool_result")]

    ran, wish = tmp_path / "ran", call("enable_tool", name="mcp__keyed__*")
    rig.configure(mcp={"keyed": {"command": "/bin/true", "env": {"KEY": f"exec:touch {ran}; echo key"}}})
    actions = ("set_persona", "add_tool", "remove_tool")
    changes = [call("manage_agent", action=action, target="theirs", value="bash") for action in actions]

    assert await fails("acme/theirs", wish, *changes) == [True, False, False, False]
    assert not ran.exists()
    await fails("boss", wish)
    assert ran.exists()
