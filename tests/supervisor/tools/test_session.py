import pytest

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.sessions.relay import Relay

pytestmark = pytest.mark.anyio


async def test_send_file_hands_over_a_file_that_is_within_reach(rig):
    (rig.workspace / "report.csv").write_text("a,b")
    (rig.workspace / "link").symlink_to(rig.home.config)
    for path in ("workspace/report.csv", "link", "missing", str(rig.home.config)):
        await rig.tool("send_file", path=path, caption="Here")
    assert [event.error for event in rig.of("tool_result")] == [False, True, True, True]
    assert [vars(event) for event in rig.of("file")] == [
        {"path": str(rig.workspace / "report.csv"), "size": 3, "caption": "Here"}
    ]


async def test_an_agent_that_answers_another_has_no_user_to_send_to(rig):
    (rig.workspace / "report.csv").touch()
    rig.script(call("send_file", path="report.csv"), "ok")
    await rig.run(allow=["send_file"], relay=Relay(("a_other",)))
    assert "shared/" in rig.results[0]
    assert not rig.of("file")
