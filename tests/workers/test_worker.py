"""A worker that breaks the wire's rules ends, and nothing else does."""

import re
import subprocess
import sys

import pytest

from pepe.protocol import wire
from pepe.workers.launcher import Launcher
from support.rig import ROOT

pytestmark = pytest.mark.anyio

PAGE = (ROOT / "docs/protocol.md").read_text()
CODE = """
import msgpack, time, zmq
slot = "memory"
def message(type, id, **fields):
    return msgpack.packb(dict(v=1, type=type, id=id, **fields))
def search(agent_name, query, opts, ctx):
    line = ctx._line._socket
    if query != "behave":
        exec(query)
        time.sleep(99)
    return []
"""


@pytest.mark.parametrize(
    ("misdeed", "reason"),
    [
        (r"line.send(b'\xa5ab')", "malformed"),
        ("line.send(message('result', 999, value=[]))", "protocol"),
        ("line.send(message('ready', 1, description={}))", "protocol"),
        ("line.send(message('result', 1, value=msgpack.ExtType(1, b'')))", "malformed"),
        ("line.send(message('result', 1, value=[{}] * 1_000_000))", "oversized"),
        ("line.send(bytes(17_000_000))", "oversized"),
        ("line.send_multipart([b'a', b'b'])", "protocol"),
        ("while True: ctx.usage_tier()", "flood"),
        ("while True: line.send(message('request', 1, name='usage_tier', args={}))", "protocol"),
        ("line.close()", "crash"),
    ],
)
async def test_a_breach_of_the_protocol_ends_that_worker(rig, misdeed, reason):
    rig.plugin("rogue", CODE, pin="memory")
    assert (await rig.slot("memory", {"query": misdeed})).plugin is None
    assert rig.of("fallback")[0].reason == reason
    assert (await rig.slot("memory", {"query": "behave"})).plugin == "rogue"


async def test_the_worker_on_the_protocols_page_is_accepted(rig, monkeypatch):
    [code] = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    started = []

    def spawn(launcher, worker, order, output, on_end):
        started.append(subprocess.Popen([sys.executable, "-c", code, order["endpoint"]], stderr=output))

    monkeypatch.setattr(Launcher, "spawn", spawn)
    rig.plugin("stranger", "raise SystemExit", pin="memory")
    (rig.workspace / "MEMORY.md").write_text("likes tea")
    try:
        for query, entries in (("tea", ["likes tea"]), ("coffee", [])):
            answered = await rig.slot("memory", {"query": query})
            assert (answered.plugin, [hit["entry"] for hit in answered.value]) == ("stranger", entries)
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_the_protocols_page_lists_all_that_a_worker_may_send():
    for phase, messages in wire.ALLOWED.items():
        for kind, fields in messages.items():
            [row] = re.findall(rf"^\| [^|]*{phase}[^|]* \| `{kind}` \|(.*)", PAGE, re.MULTILINE)
            assert re.findall(r"`(\w+)`", row) == list(fields)


async def test_a_call_too_large_to_send_is_not_held_against_the_plugin(rig):
    rig.plugin("keeper", 'slot = "compaction"\ndef compact(messages, m, a, s): return messages', pin="compaction")
    for _ in range(3):
        await rig.slot("compaction", {"messages": [{"role": "user", "content": "x" * 17_000_000}]})
    assert [event.reason for event in rig.of("fallback")] == ["oversized"] * 3
    assert (await rig.slot("compaction", {"messages": [{"role": "user", "content": "x"}]})).plugin == "keeper"
