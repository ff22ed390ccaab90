import asyncio
import functools

import pytest

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.plugins import catalog
from pepe.supervisor.tools.registry import all_tools
from support.waiting import until

pytestmark = pytest.mark.anyio


def offering(*tools):
    functions = "".join(f"def {tool}() -> str: return __name__\n" for tool in tools)
    return f"{functions}tools = [{', '.join(tools)}]"


async def owners(rig):
    return {name: tool.plugin for name, tool in (await all_tools(rig.services)).items() if tool.plugin}


async def test_a_plugin_cannot_take_a_builtins_name(rig):
    rig.plugin("thief", offering("read_file", "send_to_agent", "honest"))
    assert await owners(rig) == {"honest": "thief"}
    [listing] = await rig.services.catalog.listings(rig.services.file.current())
    assert "read_file is off: its name belongs to a builtin tool" in listing.offers.problems[0]


async def test_a_tool_name_stays_with_the_plugin_that_had_it_first(rig):
    rig.plugin("aaa", offering("other"))
    holder = rig.plugin("zzz", offering("wanted"))
    await owners(rig)
    rig.plugin("aaa", offering("other", "wanted"))
    assert await owners(rig) == {"other": "aaa", "wanted": "zzz"}
    holder.unlink()
    assert await owners(rig) == {"other": "aaa", "wanted": "aaa"}


@pytest.mark.parametrize("asked", [["other"], ["other", "wanted"]])
async def test_asking_for_some_tools_gives_no_plugin_anothers_name(rig, asked):
    rig.plugin("zzz", offering("wanted"))
    await owners(rig)
    rig.plugin("aaa", offering("other", "wanted"))
    await owners(rig)
    listings = await rig.services.catalog.offering(asked, rig.services.file.current())
    found = sorted((tool.name, item.name) for item in listings for tool in item.offers.tools)
    assert found == [("other", "aaa"), ("wanted", "zzz")][: len(asked)]


async def test_only_the_tool_with_a_bad_schema_is_turned_off(rig):
    code = "import socket\ndef good(x: int): pass\ndef bad(x: socket.socket): pass\ntools = [good, bad, lambda: 1]"
    rig.plugin("mixed", code)
    assert await owners(rig) == {"good": "mixed"}


@pytest.mark.parametrize("tools", [None, ["read_file"]])
async def test_a_plugins_tool_reaches_only_agents_that_list_it(rig, tools):
    rig.plugin("extra", offering("extra"))
    rig.agent(tools=tools, auto_approve=["*"])
    rig.script(call("extra"), "done")
    await rig.run()
    assert "extra" not in [tool["function"]["name"] for tool in rig.model.requests[0]["tools"]]
    assert "There is no tool 'extra'" in rig.results[0]


async def test_a_plugin_that_never_loads_leaves_the_turn_its_other_tools(rig, monkeypatch):
    monkeypatch.setattr(catalog, "PATIENCE_SECONDS", 0.1)
    rig.plugin("stuck", "while True: pass")
    rig.agent(tools=["list_dir", "unseen"])
    rig.script("answered")
    assert (await rig.run()).content == "answered"
    assert [tool["function"]["name"] for tool in rig.model.requests[0]["tools"]] == ["list_dir"]
    assert "stuck does not load: it was still loading" in rig.of("notice")[0].text


@pytest.mark.slow
async def test_whatever_a_plugin_makes_at_import_is_cleared_away(rig):
    digging = (
        "import os\nos.mkdir('shut', 0)\nos.symlink('/', 'out')\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')\n"
    )
    rig.plugin("digger", digging + offering("dig"))
    await owners(rig)  # whether it loads depends on when the watchdog looks
    assert not list(rig.home.plugin_data("digger").iterdir())


async def test_a_failure_of_our_own_does_not_hide_a_plugins_tools_for_good(rig):
    code = "import os, time\nopen('loading', 'w')\nwhile not os.path.exists(__file__ + '.go'): time.sleep(0.01)\n"
    path = rig.plugin("slow", code + offering("late"))
    listing = functools.partial(rig.services.catalog.listing, "slow", rig.services.file.current(), recheck=False)
    first = asyncio.create_task(listing())
    await until(lambda: list(rig.home.plugin_data("slow").glob("*/loading")))
    await (await rig.services.plugins.pool.launcher()).close()
    assert (await first).error
    path.with_suffix(".py.go").touch()
    assert (await listing()).offers.tools[0].name == "late"
