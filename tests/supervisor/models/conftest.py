from contextlib import ExitStack, asynccontextmanager

import pytest

from pepe.supervisor.config.schema import ModelEntry
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Connection
from pepe.supervisor.demo.scripted_model import ScriptedModel
from pepe.supervisor.models.client import Models
from pepe.supervisor.models.recovery import Patience


class Caller:
    """Real `Models` with short waits, a chain of scripted providers, and the events of the last call."""

    def __init__(self, home, stack):
        self.secrets = Secrets(home)
        self.models = Models(self.secrets, Patience(first_wait_seconds=0.001))
        self.chain = []
        self.events = []
        self.attempts = []
        self._stack = stack

    def server(self, script, **options):
        return self._stack.enter_context(ScriptedModel(script, **options))

    def connect(self, base_url, **fields):
        name = "abcdef"[len(self.chain)]
        self.chain.append(Connection(name, ModelEntry(**{"base_url": base_url, "model": "m", **fields}), name))

    def provider(self, *script, **fields):
        server = self.server(script)
        self.connect(server.base_url, **fields)
        return server

    async def ask(self, messages=({"role": "user", "content": "hi"},), *, chain=None, **options):
        self.events.clear()
        return await self.models.complete(chain or self.chain, messages, emit=self.events.append, meter=self, **options)

    @asynccontextmanager
    async def charge(self, attempt, emit):
        self.attempts.append(attempt)
        yield

    def seen(self, kind):
        return [event for event in self.events if event.type == kind]


@pytest.fixture
async def caller(home):
    with ExitStack() as stack:
        made = Caller(home, stack)
        yield made
        await made.models.close()
