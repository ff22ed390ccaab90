import sqlite3
from contextlib import closing

import pytest

from pepe.protocol.slots import HARNESS
from pepe.supervisor.checks.pins import check_pins
from pepe.supervisor.checks.report import Report
from pepe.supervisor.slots.pins import pin

pytestmark = pytest.mark.anyio

PICKY = """
    slot = "heartbeat_interval"
    def allowed(project, ctx):
        print("asked")
        return ctx.settings["answer"]
"""


async def checked(rig, agent=None, project=None, **options):
    await check_pins(report := Report(), rig.services.file, agent, project, **options)
    return {(check.subject.partition(" for ")[2], check.name.split()[0]): check for check in report.checks}


def failed(checks):
    return {key for key, check in checks.items() if check.status == "failed"}


async def stored(rig):
    await rig.stored()
    with closing(sqlite3.connect(rig.home.database)) as database:
        return list(database.iterdump()), rig.home.config.read_bytes()


@pytest.mark.slow
async def test_each_scope_is_checked_on_its_own_terms_and_nothing_is_recorded(rig):
    rig.plugin("picky", PICKY, pin="heartbeat_interval")
    rig.configure(
        plugins={"picky": {"settings": {"answer": True}}},
        projects={"acme": {"plugins": {"picky": {"settings": {"answer": "maybe"}}}}},
        agents={"plain": {}, "twin": {}, "strict": {"slot_on_failure": {"heartbeat_interval": "error"}}},
    )
    before = await stored(rig)
    checks = await checked(rig)
    assert failed(checks) == {("agent acme/assistant", "sample")}
    assert checks["agent plain", "crash"].detail.startswith("the builtin answered")
    assert checks["agent strict", "crash"].detail.startswith("the call was an error")
    assert checks["agent twin", "calls"].detail == "the same as for agent plain"
    assert await stored(rig) == before
    assert not rig.home.plugin_log("picky").exists()


async def test_a_stale_pin_fails_even_if_no_agent_uses_it(rig):
    rig.plugin("picky", PICKY)
    rig.plugin("broken", "1 / 0")
    rig.configure(
        slots={"memory": "gone"},
        agents={"a": {"slots": {"memory": "picky"}}, "b": {"slots": {"memory": "broken"}}},
    )
    checks = await checked(rig)
    assert failed(checks) == set(checks)
    assert "pepe slot clear memory`" in checks["the installation", "pin"].detail
    assert "does not claim" in checks["agent a", "pin"].detail
    assert "ZeroDivisionError" in checks["agent b", "pin"].detail
    assert set(await checked(rig, "a")) == {("agent a", "pin")}


async def test_a_harness_is_compared_with_its_hash_and_never_run(rig, tmp_path):
    code = f"slot = 'harness'\ndef run(agent, messages, opts): open('{tmp_path}/ran', 'w')"
    rig.plugin("driver", code)
    await pin(rig.services, HARNESS, "driver", None, None)
    assert [check.status for check in (await checked(rig)).values()] == ["passed", "skipped"]
    (rig.home.plugins / "driver.py").write_text(code + " # edited")
    assert failed(await checked(rig)) == {("the installation", "pin")}
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
async def test_an_occupant_that_fails_its_second_call_fails(rig):
    code = "slot = 'heartbeat_interval'\nleft = [True]\ndef allowed(project): return left.pop()"
    rig.plugin("once", code, pin="heartbeat_interval")
    assert {name for _, name in failed(await checked(rig))} == {"repeat"}
