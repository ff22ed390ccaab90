import asyncio

import pytest

from pepe.supervisor.server.admission import Turns
from pepe.supervisor.server.refusal import Refusal

pytestmark = pytest.mark.anyio


def fill(turns, config, project):
    """Start turns until one is refused. Returns how many were not."""
    started = 0
    while True:
        try:
            turns.start(config, config.project(project), asyncio.Event().wait())
        except Refusal as refusal:
            return started, refusal.status, refusal.headers["Retry-After"]
        started += 1


async def test_busy_projects_leave_room_for_another(rig):
    rig.configure(server={"max_turns": 100, "max_turns_per_project": 60}, projects={name: {} for name in "abcd"})
    turns, config = Turns(), rig.services.file.current()
    assert [fill(turns, config, name) for name in "abcd"] == [(count, 429, "1") for count in (60, 30, 5, 3)]
    assert turns.cancel() == 98
    await turns.finished()
    assert (turns.running.total, turns.running.held) == (0, {})
    turns.draining = True
    assert fill(turns, config, "a") == (0, 503, "5")
