import pytest

from pepe.protocol.failures import Reason
from pepe.supervisor.checks.faults import SHORT_HANG_MS, Fault, Tap

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("full", "deadline"), [(False, SHORT_HANG_MS), (True, 300)])
async def test_a_hang_is_cut_short_unless_the_whole_is_asked_for(rig, tmp_path, full, deadline):
    rig.plugin("quiet", "slot = 'heartbeat_interval'\ndef allowed(project): return False", pin="heartbeat_interval")
    rig.configure(slot_timeouts_ms={"heartbeat_interval": 300})
    tap = Tap(rig.services.plugins, tmp_path, full_hang=full)
    tap.armed["heartbeat_interval"] = Fault.HANG
    assert (await rig.slot("heartbeat_interval")).value is True
    [delivery] = tap.deliveries
    assert (delivery.error.reason, delivery.error.detail) == (Reason.TIMEOUT, f"it gave no answer in {deadline} ms")
    assert tap.workers == []
