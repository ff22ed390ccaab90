"""What `run_apart` runs. Each returns what it saw, for the test to judge."""

import asyncio
import json
import os
import re
import struct
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from hostile.attempts import AS_ROOT, HONEST, HOSTILE, RUNNER
from hostile.targets import state, targets
from pepe.sandbox.command import Backend, Command, Place, Settings
from pepe.sandbox.confined import run_confined
from support.waiting import alive, until

PLUGIN = """
import sys
slot = "memory"
at_import = succeeded(*ORDER)

def search(agent_name, query, opts):
    found = {"at import": at_import, "in a call": succeeded(*ORDER)}
    if query == "exec":
        found["in a child"] = json.loads(subprocess.check_output([sys.executable, "-S", "-c", SCRIPT]))
    return [{"file": "report", "entry": json.dumps(found)}]
"""
SYSTEM_PYTHON = "/usr/bin/python3"


async def ask(rig, query):
    """The plugin's answer, or the reason why the builtin gave one."""
    answered = await rig.slot("memory", {"query": query})
    return answered.value[0]["entry"] if answered.plugin else str(rig.of("fallback")[-1].reason)


async def every_attempt(rig, folder):
    attempts = {**HOSTILE, **HONEST, **(AS_ROOT if os.getuid() == 0 else {})}
    rig.configure(slot_on_failure={"memory": "error"})
    with targets(rig, folder) as aims:
        source = f"{RUNNER}\nORDER = {(attempts, aims)!r}\n"
        script = f"{source}print(json.dumps(succeeded(*ORDER)))"
        rig.plugin("hostile", f"{source}SCRIPT = {script!r}\n{PLUGIN}", pin="memory")
        report = {"attempts": list(attempts), "before": state(aims), "workers": {}, "commands": {}}
        for name, grants in {
            "none": {},
            "sockets": {"sockets": True},
            "exec": {"exec": True},
            "workspace read": {"workspace": "read"},
            "workspace write": {"workspace": "write"},
            "read_paths": {"read_paths": [aims["weights"]]},
        }.items():
            rig.grant("hostile", **grants)
            report["workers"][name] = json.loads(await ask(rig, name))
        work, shared, home = (rig.home.make(rig.home.root / name) for name in ("work", "shared", "agent"))
        place = Place("a_test", work, rig.workspace, shared, home)
        for name, network in {"offline": False, "online": True}.items() if os.path.exists(SYSTEM_PYTHON) else ():
            settings = Settings(Backend.CONFINED, network=network, memory_mb=512)
            outcome = await run_confined(Command(SYSTEM_PYTHON, ("-S", "-c", script), {}, 60_000), place, settings)
            report["commands"][name] = json.loads(outcome.output)
        report["after"] = state(aims)
        report["control"] = json.loads(subprocess.check_output([sys.executable, "-S", "-c", script], cwd=work))
    return report


ROGUE = """
import msgpack, os, stat, time
slot = "memory"
MIB = 1 << 20

def message(type, id, **fields):
    return msgpack.packb(dict(v=1, type=type, id=id, **fields))

def raw(data):
    line = next(fd for fd in range(3, 99) if stat.S_ISSOCK(os.fstat(fd).st_mode))
    data = memoryview(data)
    while data:
        try:
            data = data[os.write(line, data):]
        except BlockingIOError:
            time.sleep(0.001)

def search(agent_name, query, opts, ctx):
    send, call = ctx._line.send, ctx._call
    if query != "behave":
        exec(query, {**globals(), **locals()})
        time.sleep(99)
    return [{"file": "pid", "entry": str(os.getpid())}]
"""
MISDEEDS = {
    "raw(b'\\xfe' * 64 * MIB)": "protocol",
    "send(b'\\xc1' * 16 * MIB)": "malformed",
    "send(message('result', call + 1, value='x' * 15 * MIB))": "protocol",
    "send(message('result', call + 1, value='x' * 15 * MIB + '\\U0001f600'))": "oversized",
    "send(message('result', call + 1, value='\\u0100' + 'x' * 3 * MIB + '\\U0001f600'))": "protocol",
    "send(b'\\xdd' + (15 * MIB).to_bytes(4) + b'\\x80' * 15 * MIB)": "oversized",
    "send(message('result', call, value=['x' * 15 * MIB])); send(b'')": "malformed",
    "send(message('error', call, kind='exception', error='x' * 15 * MIB, traceback='')); send(b'')": "exception",
    "raw(b'\\x02' + (16 * MIB).to_bytes(8) + bytes(15 * MIB)); os._exit(0)": "crash",
    "raw(b'\\x02' + (1 << 40).to_bytes(8) + bytes(64 * MIB))": "oversized",
    "for _ in range(600): raw(b'\\x03' + MIB.to_bytes(8) + bytes(MIB))": "protocol",
    "raw(b'\\x00\\x00' * 32 * MIB)": "malformed",
    "for _ in range(10**5): send(message('request', call, name='usage_tier', args={}))": "protocol",
    "for _ in range(10**5): ctx.usage_tier()": "flood",
    "for _ in range(600): os.write(1, bytes(MIB))": "flood",
}


def _kibibytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


async def abuse_of_the_wire(rig, folder):
    rig.plugin("steady", "import os\ndef own_pid(): return os.getpid()\ntools = [own_pid]")
    rig.plugin("rogue", ROGUE, pin="memory")
    steady = [(await rig.tool("own_pid")).output]
    await ask(rig, "raise ValueError")  # so that the fallback's imports are not counted
    before, reasons, workers = _kibibytes("VmRSS"), {}, []
    for misdeed in MISDEEDS:
        workers.append(await ask(rig, "behave"))
        reasons[misdeed] = await ask(rig, misdeed)
        await until(lambda: not alive(workers[-1]))
    cost = (_kibibytes("VmHWM") - before) * 1024
    steady.append((await rig.tool("own_pid")).output)
    return {"reasons": reasons, "workers": workers, "steady": steady, "cost": cost}


NEEDY = """
slot = "memory"
open(MARK, "w").close()
def search(agent_name, query, opts):
    while query == "hang":
        pass
    return [{"file": "f", "entry": "answered"}]
"""


async def without_confinement(rig, folder):
    mark = folder / "ran"
    rig.plugin("needy", NEEDY.replace("MARK", repr(str(mark))), pin="memory")
    report = {"refused": await ask(rig, "q"), "ran": mark.exists(), "why": await last_failure(rig, "needy")}
    rig.configure(plugins={"needy": {"allow_unconfined": True}})
    report["allowed"] = await ask(rig, "q")
    rig.configure(slot_timeouts_ms={"memory": 100})
    report["hung"] = await ask(rig, "hang")
    try:
        await run_confined(Command("true", (), {}, 60_000), Place("a", *[folder] * 4), Settings(Backend.CONFINED))
    except Exception as error:
        report["command"] = str(error)
    return report


async def last_failure(rig, plugin):
    await rig.stored()
    return max(rig.services.plugins.health.records.failures(plugin), key=lambda failure: failure.at).detail


RESOLVER = """
import socket
slot = "memory"
def search(agent_name, query, opts):
    return [{"file": "f", "entry": socket.getaddrinfo(query, 80)[0][4][0]}]
"""


class NameServer(asyncio.DatagramProtocol):
    """Every name has the one IPv4 address 192.0.2.7."""

    def connection_made(self, transport):
        self._transport = transport

    def datagram_received(self, query, sender):
        question = query[12 : query.index(0, 12) + 5]
        answers = [bytes.fromhex("c00c 0001 0001 00000000 0004 c0000207")] if question[-3] == 1 else []
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(answers), 0, 0)
        self._transport.sendto(b"".join([header, question, *answers]), sender)


async def asking_a_name_server(rig, folder):
    server, _ = await asyncio.get_running_loop().create_datagram_endpoint(NameServer, ("127.0.0.1", 53))
    with closing(server):
        rig.plugin("resolver", RESOLVER, pin="memory")
        without = await ask(rig, "database.test")
        rig.grant("resolver", sockets=True)
        return [without, await ask(rig, "database.test")]


LOCKED = """
import os, time
slot = "memory"
def search(agent_name, query, opts):
    os.mkdir("locked", 0o300)
    for number in range(int(query)):
        with open(f"locked/{number}", "wb") as file:
            file.write(bytes(1 << 20))
    time.sleep(99)
"""


async def data_in_a_locked_folder(rig, folder):
    rig.plugin("locked", LOCKED, pin="memory")
    rig.grant("locked", disk_mb=2)
    return [await ask(rig, "3"), await last_failure(rig, "locked")]
