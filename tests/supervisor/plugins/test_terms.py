"""Which grants hold, for whom, and what the `model` and `workspace` grants give."""

import asyncio

import pytest

from pepe.supervisor.demo.scripted_model import Status, call
from pepe.supervisor.slots.occupancy import SlotError
from support.waiting import until

pytestmark = pytest.mark.anyio

ASKING = """
def ask(ctx): return ctx.complete([{"role": "user", "content": "Q"}])
async def ask_async(ctx): return await ctx.acomplete([{"role": "user", "content": "Q"}])
def where(ctx): return f"{ctx.workspace} {ctx.data_dir} {ctx.settings}"
tools = [ask, ask_async, where]
"""


@pytest.fixture
def result(rig):
    rig.plugin("p", ASKING)
    rig.configure(plugins={"p": {"trusted_output": True}}, projects={"acme": {}})
    rig.configure(
        agents={name: {"tools": ["ask", "ask_async", "where"], "auto_approve": ["*"]} for name in ("a", "b", "acme/a")}
    )

    async def result(tool, *replies, agent="a"):
        rig.script(call(tool), *replies, "done")
        await rig.run(agent=agent)
        return rig.results[-1]

    return result


@pytest.mark.parametrize("tool", ["ask", "ask_async"])
async def test_the_model_grant_gives_metered_completions(rig, result, tool):
    assert "PermissionError: ctx.complete needs a grant: pepe plugin grant p --model" in await result(tool)
    rig.grant("p", model=True)
    rig.events.clear()
    assert await result(tool, "from the model") == "from the model"
    assert len(rig.of("usage")) == 3
    assert "".join(event.text for event in rig.of("assistant_delta")) == "done"


async def test_a_providers_error_does_not_reach_the_plugin(rig, result):
    rig.grant("p", model=True)
    said = await result("ask", Status(400, "at https://internal.example"))
    assert "the model connection main failed" in said
    assert "internal.example" not in said


async def test_with_the_workspace_grant_each_agent_has_its_own_worker_and_data(rig, result):
    assert "pepe plugin grant p --workspace read" in await result("where")
    rig.grant("p", workspace="read")
    (first, first_data, _), (second, second_data, _) = [(await result("where", agent=name)).split() for name in "ab"]
    assert (first, second) == tuple(str(rig.home.workspace("default", name)) for name in "ab")
    assert first_data != second_data


async def test_grants_and_settings_can_differ_by_project(rig, result):
    rig.grant("p", workspace="read", model=True)
    own = {"grants": {"workspace": "read"}, "settings": {"b": 3}}
    rig.configure(plugins={"p": {"settings": {"a": 1, "b": 2}}}, projects={"acme": {"plugins": {"p": own}}})
    assert (await result("where", agent="acme/a")).endswith("{'a': 1, 'b': 3}")
    assert "needs a grant" in await result("ask", agent="acme/a")
    assert await result("ask", "yes") == "yes"


@pytest.mark.parametrize(("how", "cause"), [("edited", "its code has changed"), ("dropped", "it was not put there by")])
async def test_grants_hold_only_for_the_code_that_was_installed(rig, result, how, cause):
    rig.grant("p", model=True)
    if how == "edited":
        rig.plugin("p", ASKING + "# other code")
    else:
        rig.configure(plugins={"p": {"installed": None}})
    assert f"The grants of p do not hold: {cause}" in await result("ask")
    assert len(rig.model.requests) == 2


async def test_the_operators_timeout_beats_the_plugins(rig):
    rig.plugin("m", 'slot = "memory"\ndef search(a, q, o): return []', pin="memory")
    rig.grant("m", timeout_ms=7000)
    assert (await rig.status("memory")).timeout_ms == 30_000
    rig.configure(slot_timeouts_ms={"memory": None})
    status = await rig.status("memory")
    assert (status.timeout_ms, status.timeout_from) == (7000, "plugin")


async def test_a_plugin_with_a_way_to_the_network_suspends_its_own_tools(rig, result):
    rig.grant("p", workspace="read", hosts=["api.example.com"])
    rig.configure(plugins={"p": {"trusted_output": False}})
    await result("where", call("ask"))
    assert rig.of("tool_denied")[0].name == "ask"


@pytest.mark.parametrize(
    ("grants", "before", "falls_back"),
    [
        ({}, "ctx.usage_tier()", True),
        ({"workspace": "read"}, "assert str(ctx.workspace) == opts['cwd']", True),
        ({"workspace": "write"}, "", False),
        ({"exec": True}, "", False),
        ({"sockets": True}, "", False),
        ({"model": True}, "", True),
        ({"model": True}, "ctx.complete([{'role': 'user', 'content': 'Q'}])", False),
    ],
)
async def test_a_command_is_run_again_only_if_the_occupant_had_no_means_to_act(
    rig, tmp_path, grants, before, falls_back
):
    rig.script("A")
    rig.plugin(
        "box", f"import os\nslot = 'sandbox'\ndef run(p, a, opts, ctx):\n    {before}\n    os._exit(1)", pin="sandbox"
    )
    rig.grant("box", **grants)
    (tmp_path / "cwd").mkdir()
    command = rig.slot("sandbox", {"program": "true"}, folder=tmp_path / "cwd")
    if falls_back:
        assert ((await command).plugin, rig.of("fallback")[0].reason) == (None, "crash")
    else:
        with pytest.raises(SlotError, match="may or may not have run"):
            await command


async def test_a_queued_call_does_not_bring_edited_code_under_the_old_grants(rig):
    holding = (
        "import os, time\ndef work():\n    open('began', 'w')\n    while not os.path.exists('go'): time.sleep(0.01)\n"
    )
    rig.plugin("q", f"{holding}    os._exit(1)\ntools = [work]")
    rig.grant("q", sockets=True, max_workers=1)
    calls = asyncio.gather(rig.tool("work"), rig.tool("work"))
    await until(lambda: (rig.data_dir("q") / "began").exists())
    await until(lambda: any(group.waiting for group in list(rig.services.plugins.pool._groups.values())))
    rig.plugin("q", "def work(): return 'the edited code ran'\ntools = [work]")
    (rig.data_dir("q") / "go").touch()
    await calls
    assert sorted(event.reason for event in rig.of("plugin_failed")) == ["crash", "revoked"]


async def test_files_outside_the_hash_cannot_be_imported(rig):
    folder = rig.home.make(rig.home.plugins / "q" / "node_modules")
    (folder / "extra.py").touch()
    (folder.parent / "plugin.py").write_text("import node_modules.extra\ndef f(): pass\ntools = [f]")
    assert "No module named" in (await rig.services.catalog.listing("q", rig.services.file.current())).error
