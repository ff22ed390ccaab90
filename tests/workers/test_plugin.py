"""The plugin contract, as an author meets it."""

import json
import os
import py_compile

import pytest

pytestmark = pytest.mark.anyio


async def answer(rig, name, /, **arguments):
    rig.configure(plugins={"p": {"trusted_output": True}})
    return (await rig.tool(name, **arguments)).output


async def test_ctx_describes_the_call(rig):
    rig.configure(
        plugins={"p": {"settings": {"colour": None}}}, projects={"acme": {}}, agents={"acme/bot": {"id": "a_1"}}
    )
    rig.script()
    code = """
        import json, os, tempfile
        slot = "sandbox"
        def run(program, ctx, argv, opts):
            seen = {name: getattr(ctx, name) for name in ("agent", "project", "session_key", "sender", "settings")}
            folders = [str(ctx.data_dir), os.environ["HOME"], os.path.dirname(tempfile.gettempdir())]
            return json.dumps({**seen, "tier": ctx.usage_tier(), "folders": folders}), 0
    """
    rig.plugin("p", code, pin="sandbox")
    answered = await rig.slot("sandbox", {"program": "x"}, agent="acme/bot", session_key="s1", sender="ann")
    seen = json.loads(answered.value[0])
    assert "bash" in seen["agent"].pop("tools")
    assert seen == {
        "agent": {"id": "a_1", "name": "acme/bot", "project": "acme", "model": "main", "models": ["main"]},
        "project": "acme",
        "session_key": "s1",
        "sender": "ann",
        "settings": {"colour": None},
        "tier": "normal",
        "folders": [str(rig.data_dir("p", "acme"))] * 3,
    }


async def test_setup_runs_once_and_shares_its_event_loop_with_async_calls(rig):
    code = """
        import asyncio
        loops = []
        async def setup(ctx): loops.append(asyncio.get_running_loop())
        async def same() -> bool: return await asyncio.to_thread(list, loops) == [asyncio.get_running_loop()]
        tools = [same]
    """
    rig.plugin("p", code)
    assert [await answer(rig, "same"), await answer(rig, "same")] == ["true", "true"]


@pytest.mark.slow
async def test_rich_parameters_and_results(rig):
    code = """
        from __future__ import annotations
        import dataclasses, datetime, enum
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from pepe.protocol.context import Context
        class Size(enum.Enum):
            BIG = "big"
        @dataclasses.dataclass
        class Order:
            size: Size
            due: datetime.date
        def postpone(order: Order, ctx: Context, days: int = 1) -> Order:
            return Order(order.size, order.due + datetime.timedelta(days))
        tools = [postpone]
    """
    rig.plugin("p", code)
    order = {"size": "big", "due": "2030-01-31"}
    assert json.loads(await answer(rig, "postpone", order=order)) == {"size": "big", "due": "2030-02-01"}
    assert "size Input should be 'big'" in await answer(rig, "postpone", order={**order, "size": "tiny"})
    assert not rig.of("plugin_failed")


async def test_an_edit_takes_effect_on_the_next_call_though_size_and_time_are_the_same(rig):
    path = rig.plugin("p", "def say() -> str: return 'one'\ntools = [say]")
    before = path.stat()
    assert await answer(rig, "say") == "one"
    rig.plugin("p", "def say() -> str: return 'two'\ntools = [say]")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await answer(rig, "say") == "two"


async def test_a_folder_imports_its_own_modules_and_never_their_stale_bytecode(rig):
    folder = rig.home.make(rig.home.plugins / "p")
    (folder / "plugin.py").write_text(
        "import near\nfrom . import far\ndef say(): return near.WORD + far.WORD\ntools = [say]"
    )
    for name in ("near", "far"):
        (folder / f"{name}.py").write_text("WORD = 'old'")
        py_compile.compile(folder / f"{name}.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    assert await answer(rig, "say") == "oldold"
    for name in ("near", "far"):
        (folder / f"{name}.py").write_text("WORD = 'new'")
    assert await answer(rig, "say") == "newnew"


async def test_a_file_with_a_bom_and_crlf_loads(rig):
    rig.plugin("p", "").write_bytes("\ufeffdef say() -> str:\r\n    return 'é\\ud800'\r\ntools = [say]\r\n".encode())
    assert await answer(rig, "say") == "é\ufffd"


async def test_output_goes_to_the_log_with_secrets_masked_and_controls_spelt_out(rig):
    rig.script(api_key="sk-0123456789")
    code = (
        "import os\ndef say(text: str, ctx):\n    print('a'); os.write(1, b'\\x1b[2J\\n'); ctx.log(text)\ntools = [say]"
    )
    rig.plugin("p", code)
    await answer(rig, "say", text="sk-0123456789")
    await rig.services.plugins.close()
    assert rig.home.plugin_log("p").read_text() == "a\n\\x1b[2J\n[secret]\n"


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ('name = "q"\ntools = [len]', "its file is named 'p' but it says name = 'q'"),
        ('slot = "memroy"', "Did you mean 'memory'?"),
        ('slot = "memory"', "it must define the function search(agent_name, query, opts)"),
        ('slot = "memory"\ndef search(query): pass', "search must be callable as search(agent_name, query, opts)"),
        ("api = 2", "this Pepe offers 1"),
        ("x = 1", "it offers nothing"),
        ("tools = 'reverse'", "tools must be a list of functions"),
        ("def broken(:", "SyntaxError"),
        ("import sys; sys.exit(4)", "SystemExit: 4"),
        ("import os; os._exit(4)", "exited with status 4"),
    ],
)
async def test_a_module_that_is_no_plugin_is_told_why(rig, code, complaint):
    rig.plugin("p", code)
    assert complaint in (await rig.services.catalog.listing("p", rig.services.file.current())).error
