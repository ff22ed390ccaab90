import json

import pytest

from pepe.supervisor.config.schema import ProjectEntry, RedactionEntry
from pepe.supervisor.dashboard.pages.projects_settings import TABS
from support.dashboard import HOSTILE

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def acme(rig, served):
    rig.script()
    rig.configure(projects={"acme": {"id": "p_1"}}, agents={"acme/bot": {"id": "a_1"}})


def written(rig):
    return json.loads(rig.home.config.read_text())["projects"]["acme"]


async def save(panel, tab, **typed):
    return await panel.submit(await panel.open(f"projects/p_1/{tab}".rstrip("/")), "settings", **typed)


@pytest.mark.slow
async def test_every_field_of_the_schema_is_written_and_an_untouched_form_changes_nothing(rig, panel):
    rig.plugin("watcher", 'events = ["done"]\ndef on_event(event):\n    pass\n')
    caps = {"budget": 0, "message_limit": 1000, "budget_alert_at": 0.5, "markup": 1.3}
    typed = {key: str(value) for key, value in caps.items()}
    await save(panel, "", **typed, description=HOSTILE, default_agent="a_1", default_model="main")
    assert "which the project can no longer use" in (await save(panel, "", global_models=False)).text
    await save(panel, "hooks", default_hooks="pii_redact", default_observers=["watcher"])
    pattern = {"name": "pin", "pattern": "PIN [0-9]+", "replace": "[pin]"}
    lists = {"packs_mode": "listed", "packs": ["uk"], "restore_in_mode": "listed", "restore_in": "bash"}
    await save(panel, "redaction", **lists, custom=json.dumps(pattern), reversible="off")
    slots = {"slots.memory": "builtin", "slot_timeouts_ms.memory": "2s", "slot_on_failure.memory": "error"}
    await save(panel, "slots", **slots, tool_timeouts_ms="bash = 5s")
    await save(panel, "sandbox", pids="64")
    redaction = {"packs": ["uk"], "custom": [pattern], "reversible": False, "restore_in": ["bash"]}
    assert written(rig) == {
        **caps,
        "id": "p_1",
        "description": HOSTILE,
        "default_agent": "acme/bot",
        "default_model": "main",
        "global_models": False,
        "default_hooks": ["pii_redact"],
        "default_observers": ["watcher"],
        "hooks": {"pii_redact": redaction},
        "default_slots": {"memory": "builtin"},
        "default_slot_timeouts_ms": {"memory": 2000},
        "default_slot_on_failure": {"memory": "error"},
        "default_tool_timeouts_ms": {"bash": 5000},
        "sandbox": {"pids": 64},
    }
    # A plugin's terms are on its own page.
    assert {*written(rig), "plugins"} == ProjectEntry.model_fields.keys()
    assert redaction.keys() == RedactionEntry.model_fields.keys()
    for tab in TABS.tabs:
        assert "Nothing was changed." in (await save(panel, tab.name)).text
    page = await panel.open("projects")
    assert "0 of 1,000" in page.text
    assert HOSTILE not in page.html
    await save(panel, "", budget="", default_agent="(none)")
    await save(panel, "redaction", packs_mode="", restore_in_mode="", custom="", reversible="")
    assert ("budget" in written(rig), written(rig)["default_agent"]) == (False, "")
    assert written(rig)["hooks"] == {"pii_redact": {}}


async def test_a_wrong_value_is_explained_beside_its_field(rig, panel):
    cases = [
        ("", "budget", "-1", "at least 0", {"markup": "2"}),
        ("", "budget_alert_at", "80", "at most 1", {"budget": "5"}),
        ("", "message_limit", "1.5", "whole number", {}),
        ("hooks", "default_hooks", "pii_redcat", "pii_redact", {}),
        ("redaction", "custom", '{"name": "a", "pattern": "("}', "regular expression", {"reversible": "on"}),
        ("redaction", "custom", "a = b", "not valid JSON", {}),
        ("redaction", "restore_in", "bsh", "no tool", {"restore_in_mode": "listed"}),
    ]
    for tab, field, value, said, others in cases:
        page = await save(panel, tab, **{field: value}, **others)
        assert (list(page.errors), page.value("settings", field)) == ([field], value)
        assert said in page.error(field)
    assert written(rig) == {"id": "p_1"}


async def test_a_change_made_meanwhile_is_reported_or_survives(rig, panel):
    page = await panel.open("projects/p_1")
    rig.configure(projects={"acme": {"budget": 5}})
    assert "changed meanwhile to “5”" in (await panel.submit(page, "settings", budget="9")).error("budget")
    await panel.submit(page, "settings", markup="2")
    assert written(rig) == {"id": "p_1", "budget": 5, "markup": 2}


async def test_the_default_project_shows_and_changes_the_top_level_defaults(rig, panel):
    rig.script(name="spare")
    rig.configure(default_model="spare")
    page = await panel.open(f"projects/{rig.services.file.current().project().id}")
    assert page.value("settings", "default_model") == "spare"
    await panel.submit(page, "settings", default_model="main")
    assert rig.services.file.current().document.default_model == "main"


async def test_add_rename_and_remove(rig, panel):
    assert "already exists" in (await panel.submit(await panel.open("projects"), "project", name="acme")).error("name")
    assert "Added the project beta." in (await panel.submit(await panel.open("projects"), "project", name="beta")).text
    stale, page = await panel.open("projects/p_1"), await panel.open("projects/p_1/manage")
    assert "already exists" in (await panel.submit(page, "rename", name="beta")).error("name")
    await panel.submit(page, "rename", name="zeta")
    assert rig.services.file.current().agent("a_1").handle == "zeta/bot"
    assert "changed meanwhile" in (await panel.submit(page, "rename", name="eta")).error("name")
    assert "still has agents: bot" in (await panel.submit(page, "remove")).error("force")
    assert "Removed the project zeta." in (await panel.submit(page, "remove", force=True)).text
    assert (await panel.submit(stale, "settings", budget="1")).status == 404
    assert [project.name for project in rig.services.file.current().projects] == ["default", "beta"]
