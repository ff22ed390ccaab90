import json
import re

import pytest
from playwright.async_api import expect

from pepe.protocol.slots import SLOTS
from pepe.supervisor import agents
from pepe.supervisor.config.schema import AgentEntry, SandboxEntry
from pepe.supervisor.dashboard.pages.agents_settings import MOST_BOXES, TABS
from pepe.supervisor.tokens import logins
from pepe.supervisor.turn.preview import preview
from pepe.supervisor.turn.request import TurnRequest
from support.dashboard import HOSTILE

pytestmark = pytest.mark.anyio

MEMORY = 'slot = "memory"\ndef search(agent_name, query, opts):\n    return []\n'
FULL = {
    "description": HOSTILE,
    "system_prompt": "\nBe brief.\r\n</textarea>",
    "model": "main",
    "fallbacks": [],
    "tools": ["bash", "gone_with_its_plugin", "mcp__crm__*"],
    "auto_approve": ["bash", "*"],
    "trust_untrusted_content": ["*"],
    "fetch_hosts": [],
    "can_message": ["other", "nobody"],
    "can_manage": ["*", "other"],
    "hooks": [],
    "observers": ["missing"],
    "temperature": 1.0,
    "skill_learning": True,
    "slots": {"memory": "missing"},
    "slot_timeouts_ms": {"memory": 1500},
    "slot_on_failure": {"memory": "error"},
    "tool_timeouts_ms": {"bash": 60_000},
    "sandbox": "/no/such/wrapper",
}


@pytest.fixture(autouse=True)
def two_agents(rig, served):
    rig.script()
    rig.configure(agents={"assistant": {"id": "a_1"}, "other": {"id": "a_2"}})


def written(rig, name="assistant"):
    entry = json.loads(rig.home.config.read_text())["agents"][name]
    return {key: value for key, value in entry.items() if key != "id"}


async def save(panel, tab, **typed):
    return await panel.submit(await panel.open(f"agents/a_1/{tab}".rstrip("/")), "settings", **typed)


async def test_every_field_of_the_schema_has_a_control(panel):
    names = {}
    for tab in TABS.tabs:
        page = await panel.open(f"agents/a_1/{tab.name}".rstrip("/"))
        names[tab.name] = {given["id"].removeprefix("settings-") for _, given in page.tags if "id" in given}
    assert names.pop("sandbox") >= SandboxEntry.model_fields.keys()
    by_slot = {"slots", "slot_timeouts_ms", "slot_on_failure"}
    assert names["slots"] >= {f"{key}.{slot}" for key in by_slot for slot in SLOTS}
    assert AgentEntry.model_fields.keys() - set().union(*names.values()) == {"id", "sandbox", *by_slot}


@pytest.mark.parametrize("entry", [{}, FULL])
async def test_an_untouched_form_changes_nothing(rig, panel, entry):
    rig.agent(**entry)
    before = rig.home.config.read_bytes()
    for tab in TABS.tabs:
        page = await save(panel, tab.name)
        assert "Nothing was changed." in page.text
        assert HOSTILE not in page.html
    assert rig.home.config.read_bytes() == before


@pytest.mark.slow
async def test_each_field_is_written_as_the_config_has_it(rig, panel):
    rig.plugin("notes", MEMORY)
    rig.plugin("watcher", 'events = ["done"]\ndef on_event(event):\n    pass\n')
    texts = {"description": "d", "system_prompt": "a\nb", "langfuse_prompt": "p"}
    texts |= dict.fromkeys(("model", "triage_model", "simple_model"), "main")
    flags = dict.fromkeys(("micro_compaction", "capability_nudge", "skill_learning", "exempt_message_limit"), True)

    def listed(**lists):
        return {**lists, **{f"{key}_mode": "listed" for key in lists}}

    await save(panel, "", **texts, **flags, temperature="0.5", max_iterations="7", **listed(fallbacks="main"))
    tools = {"tools": ["bash", "docs"], "auto_approve": ["bash"], "trust_untrusted_content": ["bash"]}
    await save(panel, "tools", **listed(**tools, fetch_hosts="a.example, *.b.example"))
    page = await save(panel, "routes", can_message=["a_2"], **listed(can_manage=["a_2"]))
    assert "also needs the tool send_to_agent" in page.text
    await save(panel, "hooks", **listed(hooks="pii_redact", observers=["watcher"]))
    slots = {"slots.memory": "notes", "slot_timeouts_ms.memory": "2s", "slot_on_failure.memory": "error"}
    await save(panel, "slots", **slots, tool_timeouts_ms="bash = 1m\r\n")
    page = await save(panel, "sandbox", backend="host", network="off", cpus="1.5", host_paths="/a = /b")
    assert "Commands run with all your rights" in page.text
    assert written(rig) == {
        **texts,
        **flags,
        **tools,
        "temperature": 0.5,
        "max_iterations": 7,
        "fallbacks": ["main"],
        "fetch_hosts": ["a.example", "*.b.example"],
        "can_message": ["other"],
        "can_manage": ["other"],
        "hooks": ["pii_redact"],
        "observers": ["watcher"],
        "slots": {"memory": "notes"},
        "slot_timeouts_ms": {"memory": 2000},
        "slot_on_failure": {"memory": "error"},
        "tool_timeouts_ms": {"bash": 60_000},
        "sandbox": {"backend": "host", "network": False, "cpus": 1.5, "host_paths": {"/a": "/b"}},
    }
    await save(panel, "slots", **dict.fromkeys(slots, ""), tool_timeouts_ms="")
    await save(panel, "sandbox", backend="", network="", cpus="", host_paths="")
    assert not written(rig).keys() & {"slots", "slot_timeouts_ms", "slot_on_failure", "tool_timeouts_ms", "sandbox"}


@pytest.mark.slow
async def test_unset_empty_and_everything_stay_apart(rig, panel):
    tabs = {"fallbacks": "", "tools": "tools", "fetch_hosts": "tools", "can_manage": "routes", "hooks": "hooks"}
    for key, tab in tabs.items():
        await save(panel, tab, **{f"{key}_mode": "listed", key: []})
        assert written(rig) == {key: []}
        await save(panel, tab, **{f"{key}_mode": ""})
        assert written(rig) == {}
    await save(panel, "tools", auto_approve_mode="all", trust_untrusted_content_mode="all")
    await save(panel, "routes", can_manage_mode="all")
    assert written(rig) == {"auto_approve": ["*"], "trust_untrusted_content": True, "can_manage": ["*"]}


@pytest.mark.slow
async def test_a_wrong_value_is_explained_beside_its_field_and_nothing_is_saved(rig, panel):
    cases = [
        ("", "temperature", "3", "at most 2", {"description": "x"}),
        ("", "fallbacks", "mian", "Did you mean 'main'", {"fallbacks_mode": "listed", "description": "x"}),
        ("tools", "fetch_hosts", "https://a.example", "a host alone", {"fetch_hosts_mode": "listed"}),
        ("tools", "tools", "bsh", "no tool 'bsh'", {"tools_mode": "listed"}),
        ("routes", "can_message", "a_9", "no agent", {"can_manage_mode": "all"}),
        ("hooks", "hooks", "nothing", "nothing", {"hooks_mode": "listed"}),
        ("slots", "slot_timeouts_ms.memory", "5", "its unit", {}),
        ("slots", "slots.memory", "absent", "absent", {"slot_timeouts_ms.memory": "5s"}),
        ("slots", "tool_timeouts_ms", "bsh = 1s", "no tool 'bsh'", {"slot_timeouts_ms.memory": "5s"}),
        ("sandbox", "memory_mb", "1", "at least 16", {"pids": "100"}),
        ("sandbox", "wrapper", "/no/such", "not an executable", {}),
    ]
    for tab, field, value, said, others in cases:
        page = await save(panel, tab, **{field: value}, **others)
        assert (page.status, list(page.errors), page.value("settings", field)) == (422, [field], value)
        assert said in page.error(field)
    assert written(rig) == {}


@pytest.mark.parametrize(
    ("tab", "typed", "field", "same", "other"),
    [
        ("", {"description": "mine"}, "description", {"description": "theirs"}, {"temperature": 1}),
        ("tools", {"tools_mode": "listed"}, "tools", {"tools": ["docs"]}, {"auto_approve": ["bash"]}),
        ("routes", {"can_manage_mode": "all"}, "can_manage_mode", {"can_manage": []}, {"can_message": ["other"]}),
        ("hooks", {"hooks_mode": "none"}, "hooks", {"hooks": ["pii_redact"]}, {"observers": []}),
        (
            "slots",
            {"slot_timeouts_ms.memory": "1s"},
            "slot_timeouts_ms.memory",
            {"slot_timeouts_ms": {"memory": 5}},
            {"tool_timeouts_ms": {"bash": 5}},
        ),
        ("sandbox", {"pids": "99"}, "pids", {"sandbox": {"pids": 50}}, {"description": "theirs"}),
    ],
)
async def test_a_change_made_meanwhile_is_reported_or_survives(rig, panel, tab, typed, field, same, other):
    page = await panel.open(f"agents/a_1/{tab}".rstrip("/"))
    rig.agent(**same, **other)
    page = await panel.submit(page, "settings", **typed)
    assert "changed meanwhile" in page.error(field)
    assert written(rig) == same | other
    assert "Saved." in (await panel.submit(page, "settings")).text
    assert written(rig).items() >= other.items()
    assert not written(rig).items() >= same.items()


async def test_a_stale_form_follows_a_rename_and_does_not_bring_a_removed_agent_back(rig, panel):
    page = await panel.open("agents/a_1")
    agents.rename_agent(rig.services.file, "assistant", "helper")
    await panel.submit(page, "settings", description="x")
    assert written(rig, "helper") == {"description": "x"}
    agents.remove_agent(rig.services.file, "helper")
    assert (await panel.submit(page, "settings", description="y")).status == 404
    assert [agent.name for agent in rig.services.file.current().agents] == ["other"]


async def test_a_new_agent_takes_no_name_that_is_in_use(rig, panel):
    for name, said in (("other", "already exists"), ("a b", "cannot name"), ("", "cannot be empty")):
        page = await panel.submit(await panel.open("agents/new"), "agent", name=name, description="kept")
        assert said in page.error("name")
        assert page.value("agent", "description") == "kept"
    assert written(rig, "other") == {}


async def test_rename_make_default_and_remove(rig, panel):
    page = await panel.submit(await panel.open("agents/a_2/manage"), "rename", name="assistant")
    assert "already exists" in page.error("name")
    page = await panel.submit(page, "rename", name="sales")
    assert "Renamed the agent other to sales." in page.text
    await panel.submit(page, "a_2/default")
    assert rig.services.file.current().agent().name == "sales"
    page = await panel.submit(await panel.open("agents/a_2/manage"), "a_2/remove")
    assert "Removed the agent sales." in page.text
    assert "Now there is no default agent." in page.text


async def test_a_large_project_is_paged_and_its_routes_are_typed(rig, panel):
    rig.configure(projects={"acme": {"id": "p_1"}}, agents={f"n{n}": {} for n in range(MOST_BOXES)} | {"acme/bot": {}})
    assert "n59" not in (await panel.open("agents")).text
    assert "n59" in (await panel.open("agents?page=2")).text
    page = await panel.open("agents?project=p_1")
    assert "acme/bot" in page.text
    assert "other" not in page.text
    page = await save(panel, "routes", can_message="n3, n4")
    assert "n59" not in page.html
    assert written(rig) == {"can_message": ["n3", "n4"]}


async def test_the_assembled_prompt_is_that_of_a_turn_and_is_not_made_with_the_page(rig, panel):
    (rig.workspace / "SOUL.md").write_text(f"You are {HOSTILE}")
    assert "You are" not in (await panel.open("agents/a_1")).text
    page = await panel.open("agents/a_1/prompt")
    assert " ".join((await preview(rig.services, TurnRequest(""))).system.split()) in page.text
    assert HOSTILE in page.text
    assert HOSTILE not in page.html


@pytest.mark.slow
async def test_log_in_and_create_an_agent_by_keyboard_alone(rig, served, browser):
    page = await browser.new_page()

    async def reach(target):
        await page.wait_for_load_state()
        for _ in range(60):
            if await target.evaluate("element => element === document.activeElement"):
                return
            await page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {target}")

    async def press(role, name):
        await reach(page.get_by_role(role, name=name, exact=True).first)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")

    await page.goto(await logins.new_link(rig.services.database, served.url))
    await press("button", "Log in")
    await press("link", "Agents")
    await press("link", "New agent")
    for label, keys in (("Name", "support"), ("Tools", "None"), ("System prompt", "Answer in verse.")):
        await reach(page.get_by_label(label, exact=True))
        await page.keyboard.type(keys)
    await press("button", "Add agent")
    await expect(page.get_by_text("Added the agent support.")).to_be_visible()
    assert written(rig, "support") == {"tools": [], "system_prompt": "Answer in verse."}
    await expect(page.locator("#assembled")).to_be_hidden()
    await reach(page.locator("summary"))
    await page.keyboard.press("Enter")
    await expect(page.locator("#assembled")).to_contain_text(re.compile("Answer in verse"), timeout=30_000)


async def test_a_new_home_says_what_comes_next_and_its_stand_in_can_be_made_real(rig, panel):
    rig.configure(agents=None, models=None)
    assert "No agents yet" in (await panel.open("agents")).text
    assert "No model yet" in (await panel.open("models")).text
    path = f"agents/{rig.services.file.current().agent().id}"
    page = await panel.open(path)
    assert "only stands in" in page.text
    assert (await panel.open(f"{path}/prompt")).status == 200
    await panel.submit(page, "settings", description="mine")
    assert written(rig) == {"description": "mine"}


async def test_a_conflict_quotes_no_part_of_a_secret(rig, panel):
    rig.services.secrets.learn(secret := "hunter2-" * 8)
    rig.agent(description="old")
    page = await panel.open(f"agents/{rig.services.file.current().agent().id}")
    rig.agent(description="x" * 270 + secret)
    page = await panel.submit(page, "settings", description="mine")
    assert ("[secret]" in page.error("description"), "hunter2" in page.html) == (True, False)
