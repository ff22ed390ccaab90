import json

import pytest

from pepe.supervisor.turn.by_hand import call_tool
from pepe.supervisor.turn.request import TurnRequest


class Chat:
    """Calls a tool as an agent, past the gate. A later `rig.configure` would undo what the tool wrote."""

    def __init__(self, rig):
        self._rig = rig

    @property
    def config(self):
        return self._rig.services.file.current()

    def entry(self, agent):
        return json.loads(self._rig.home.config.read_text())["agents"][agent]

    async def call(self, agent, tool, arguments):
        self._rig.events.clear()
        return await call_tool(
            self._rig.services, TurnRequest("", agent=agent), tool, arguments, self._rig.events.append
        )

    async def does(self, agent, tool, /, **arguments):
        result = await self.call(agent, tool, arguments)
        assert not result.error, result.output
        return result.output

    async def refused(self, agent, tool, /, **arguments):
        before = self._rig.home.config.read_bytes()
        result = await self.call(agent, tool, arguments)
        assert result.error, result.output
        assert "internal error" not in result.output
        assert self._rig.home.config.read_bytes() == before
        return result.output


@pytest.fixture
def chat(rig):
    return Chat(rig)
