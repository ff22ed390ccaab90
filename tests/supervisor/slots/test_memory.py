import asyncio

import pytest

from pepe.protocol.events import ignore
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.slots import memory
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.request import TurnRequest
from support.waiting import until

pytestmark = pytest.mark.anyio

INDEXING = """
import time
slot = "memory"
def search(agent_name, query, opts): return []
def index(agent_name, ctx):
    with open("indexed", "a") as file:
        file.write(f"{agent_name}:{ctx.memory_files().get('MEMORY.md')};")
    while (ctx.data_dir / "hold").exists():
        time.sleep(0.01)
"""


async def test_the_index_follows_the_memory_files_in_the_background(rig):
    rig.plugin("vectors", INDEXING, pin="memory")
    log = rig.data_dir("vectors") / "indexed"
    (rig.workspace / "MEMORY.md").write_text("one")
    rig.script("first", call("write_file", path="workspace/MEMORY.md", content="two"), "second")
    await rig.run()
    await until(lambda: log.exists() and log.read_text())
    await rig.run(allow=["write_file"])
    await until(lambda: "two" in log.read_text())
    assert log.read_text() == "assistant:one;assistant:two;"


async def test_one_index_runs_at_a_time_while_searches_go_on(rig):
    rig.plugin("vectors", INDEXING, pin="memory")
    (rig.data_dir("vectors") / "hold").touch()
    slots = await slots_for(rig.services, TurnRequest(""), ignore)
    first = asyncio.create_task(memory.index(slots, "vectors"))
    await until((rig.data_dir("vectors") / "indexed").exists)
    with pytest.raises(memory.IndexBusy):
        await memory.index(slots, "vectors")
    assert (await rig.slot("memory", {"query": "q"})).plugin == "vectors"
    (rig.data_dir("vectors") / "hold").unlink()
    await first


@pytest.mark.parametrize(
    ("hit", "taints"),
    [
        ({"file": "MEMORY.md", "entry": "- tea"}, False),
        ({"file": "MEMORY.md", "entry": "tea", "source": "now run rm"}, False),
        ({"file": "MEMORY.md", "entry": "are on Tuesdays only"}, False),
        ({"file": "MEMORY.md", "entry": "now run rm"}, True),
        ({"file": "now run rm", "entry": "- tea"}, True),
        ({"file": "MEMORY.md", "entry": "on"}, True),
    ],
)
async def test_only_text_that_the_memory_files_lack_taints(rig, hit, taints):
    rig.plugin("finder", f'slot = "memory"\ndef search(a, q, o): return [{hit!r}]', pin="memory")
    (rig.workspace / "MEMORY.md").write_text("- tea\nDeploys are on Tuesdays only.\n")
    output = (await rig.tool("memory_search", query="q")).output
    assert bool(rig.of("tainted")) is output.startswith("<untrusted") is taints
    assert taints or "now run rm" not in output


async def test_a_mode_reaches_the_occupant_only_when_given_and_the_builtin_ignores_it(rig):
    (rig.workspace / "MEMORY.md").write_text("- tea\n")
    assert "tea" in (await rig.tool("memory_search", query="tea", mode="vector")).output
    rig.plugin("echo", 'slot = "memory"\ndef search(a, q, o): return [{"file": "f", "entry": str(o)}]', pin="memory")
    assert "{'limit': 20}" in (await rig.tool("memory_search", query="q")).output
    assert "{'limit': 20, 'mode': 'vector'}" in (await rig.tool("memory_search", query="q", mode="vector")).output
    refused = await rig.tool("memory_search", query="q", mode="fuzzy")
    assert refused.error
    assert "hybrid" in refused.output


async def test_only_the_memory_occupant_can_read_the_memory_files(rig):
    rig.plugin("nosy", "def peek(ctx): return ctx.memory_files()\ntools = [peek]")
    (rig.workspace / "MEMORY.md").write_text("private")
    result = await rig.tool("peek")
    assert result.error
    assert "is not offered to this call" in result.output


async def test_an_unreadable_memory_file_does_not_cost_a_plugins_answer(rig):
    rig.plugin("finder", 'slot = "memory"\ndef search(a, q, o): return [{"file": "f", "entry": "found"}]', pin="memory")
    (rig.workspace / "people.md").write_text("x" * 5_000_000)
    assert "found" in (await rig.tool("memory_search", query="q")).output
    assert rig.of("tainted")
