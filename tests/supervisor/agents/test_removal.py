import json

import pytest

from pepe.protocol.errors import ConfigError, UsageError
from pepe.supervisor.agents import add_project, remove_agent, remove_project, rename_agent, rename_project
from pepe.supervisor.config.agents import save_agent
from pepe.supervisor.config.connections import save_connection
from pepe.supervisor.config.following import AgentGone, place_now
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.request import TurnRequest

pytestmark = pytest.mark.anyio

MODEL = {"base_url": "http://127.0.0.1:1/v1", "model": "m"}


def test_a_namesake_of_a_removed_agent_inherits_nothing(configured, home, put):
    file = configured(
        agents={
            "peer": {"can_message": ["BOT"], "can_manage": ["a_bot"]},
            "bot": {"id": "a_bot", "system_prompt": "Hard work.", "can_manage": ["*"], "can_message": ["peer"]},
        }
    )
    data = home.plugin_data("notes") / f"{file.current().project().id}.a_bot"
    for folder in (home.workspace("default", "bot"), home.command_home("a_bot"), data):
        put(folder, "secret")
    kept = remove_agent(file, "bot").kept
    namesake = save_agent(file, "bot", {}, all_tools=[]).agent
    config, peer = file.current(), file.current().agent("peer")
    assert namesake.id != "a_bot"
    assert (config.routes(peer), config.routes(namesake), peer.entry.can_manage) == ([], [], [])
    assert not config.may_manage(namesake, peer)
    assert [path.is_relative_to(kept) for path in home.root.rglob("MEMORY.md")] == [True] * 3
    assert json.loads((kept / "entries.json").read_text())["agents"]["bot"]["system_prompt"] == "Hard work."


@pytest.mark.parametrize(
    "named", [{}, {"default_agent": "public"}, {"projects": {"default": {"default_agent": "public"}}}]
)
def test_no_agent_is_promoted_when_the_default_goes(configured, named):
    file = configured(agents={"public": {"tools": []}, "owner": {"auto_approve": ["*"]}}, **named)
    assert "pepe agent default NAME" in remove_agent(file, "public").warnings[0]
    save_agent(file, "public", {}, all_tools=[])
    with pytest.raises(ConfigError, match="has no default agent"):
        file.current().agent()


def test_the_stand_in_does_not_come_back_and_its_id_is_not_used_again(configured, raw):
    file = configured()
    ids = [file.current().agent().id]
    with pytest.raises(UsageError, match="nothing to remove"):
        remove_agent(file, "assistant")
    assert save_agent(file, "assistant", {}, all_tools=[]).agent.id == ids[0]
    remove_agent(file, "assistant")
    for name in (None, "assistant"):
        with pytest.raises(UsageError):
            file.current().agent(name)
    for _ in range(2):
        by_hand = configured(**{**raw(), "agents": {"assistant": {}}})
        ids.append(by_hand.current().agent("assistant").id)
        remove_agent(by_hand, "assistant")
    ids.append(save_agent(file, "assistant", {}, all_tools=[]).agent.id)
    assert (len(set(ids)), file.current().agent().id) == (4, ids[-1])


def test_what_an_entry_deleted_by_hand_left_is_not_inherited(configured, home, put):
    file = configured(agents={"first": {}})
    put(home.workspace("default", "bot"), "secret")
    put(home.shared("acme"), "secret")
    warnings = [*save_agent(file, "bot", {}, all_tools=[]).warnings, *add_project(file, "acme")]
    assert [str(home.kept) in warning for warning in warnings] == [True, True]
    assert [path.is_relative_to(home.kept) for path in home.root.rglob("MEMORY.md")] == [True, True]


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_namesake_of_a_removed_project_inherits_nothing(configured, home, raw, put, by_hand):
    file = configured(projects={"acme": {"budget": 5}}, agents={"acme/bot": {}, "a": {"can_message": ["acme/bot"]}})
    for name in ("main", "acme/main"):
        save_connection(file, name, {**MODEL, "api_key": f"key of {name}"})
    project, bot = file.current().project("acme"), file.current().agent("acme/bot")
    folders = [home.workspace("acme", "bot"), home.shared("acme"), home.skills("acme"), home.command_home(bot.id)]
    for folder in (*folders, home.plugin_data("p") / project.id, home.plugin_data("p") / f"{project.id}.{bot.id}"):
        put(folder, "secret")
    with pytest.raises(UsageError, match="still has agents: bot"):
        remove_project(file, "acme")
    kept = remove_project(file, "acme", force=True).kept
    assert "acme" not in home.config.read_text()
    assert [path.read_text() for path in home.secrets.iterdir()] == ["key of main\n"]
    assert [path.is_relative_to(kept) for path in home.root.rglob("MEMORY.md")] == [True] * 6
    if by_hand:
        configured(**{**raw(), "projects": {"acme": {}}, "agents": {"acme/bot": {}}})
    else:
        add_project(file, "acme")
    assert file.current().project("acme").id != project.id
    assert file.current().agent(None, "acme").id != bot.id


def test_a_projects_stand_in_follows_the_project_and_not_its_name(configured):
    file = configured()
    add_project(file, "acme")
    stand_in = file.current().agent(None, "acme")
    rename_project(file, "acme", "beta")
    add_project(file, "acme")
    assert file.current().agent(None, "beta").id == stand_in.id != file.current().agent(None, "acme").id
    with pytest.raises(UsageError, match="cannot be removed"):
        remove_project(file, "default", force=True)


async def test_a_running_turns_folders_are_found_by_id(rig):
    rig.configure(projects={"acme": {}}, agents={"acme/bot": {}})
    file, slots = rig.services.file, await slots_for(rig.services, TurnRequest("", "acme/bot"), rig.events.append)
    agent, began_in = slots.caller.agent, slots.place
    rename_agent(file, "acme/bot", "scout")
    rename_project(file, "acme", "beta")
    add_project(file, "acme")
    save_agent(file, "acme/bot", {}, all_tools=[])
    now, workspace = place_now(file, agent, began_in), rig.home.workspace("beta", "scout")
    assert (now.cwd, now.workspace, now.shared) == (workspace, workspace, rig.home.shared("beta"))
    remove_agent(file, "beta/scout")
    with pytest.raises(AgentGone):
        place_now(file, agent, began_in)


async def test_a_plugin_with_the_workspace_follows_a_rename_in_mid_turn(rig):
    code = """
        def note(text: str, ctx) -> str:
            "Take a note."
            with open(f"{ctx.workspace}/notes", "a") as file:
                file.write(text)
            return "noted"
        tools = [note]
    """
    rig.plugin("notes", code)
    rig.grant("notes", workspace="write")
    rig.agent(tools=["note"])
    steps = iter([call("note", text="before "), call("note", text="after"), "Done."])

    def script(body):
        if len(body["messages"]) == 4:
            rename_agent(rig.services.file, "assistant", "scout")
        return next(steps)

    rig.script(script, script, script)
    await rig.run(allow=["note"])
    assert (rig.home.workspace("default", "scout") / "notes").read_text() == "before after"
    assert not rig.home.workspace("default", "assistant").exists()


def test_a_projects_connections_need_force_and_its_settings_are_kept(configured, everything):
    file = configured(projects={"acme": {"budget": 5}}, models={"acme/own": MODEL})
    before = everything()
    with pytest.raises(UsageError, match="still has connections: acme/own"):
        remove_project(file, "acme")
    assert everything() == before
    kept = remove_project(file, "acme", force=True).kept
    assert json.loads((kept / "entries.json").read_text())["projects"]["acme"]["budget"] == 5
