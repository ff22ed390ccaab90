"""A plain client of the server's WebSocket."""

import itertools
import json
from contextlib import AsyncExitStack

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

TOPIC = "agent:default"


class Client:
    """`events` holds what came while it waited for something else."""

    def __init__(self, socket):
        self.socket = socket
        self.events = []
        self._refs = map(str, itertools.count(1))
        self._joins = {}

    async def frame(self):
        return json.loads(await self.socket.recv())

    async def raw(self, message):
        await self.socket.send(message if isinstance(message, str | bytes) else json.dumps(message))
        return await self.frame()

    async def push(self, event, topic=TOPIC, **payload):
        """Returns the reply's response."""
        ref = next(self._refs)
        if event == "phx_join":
            self._joins[topic] = ref
        await self.socket.send(json.dumps([self._joins.get(topic), ref, topic, event, payload]))
        while (frame := await self.frame())[1:4] != [ref, topic, "phx_reply"]:
            self.events.append((frame[3], frame[4]))
        assert (frame[4]["status"] == "error") == ("code" in frame[4]["response"])
        return frame[4]["response"]

    async def until(self, *names):
        """The events up to the first with one of these names."""
        while (at := next((at for at, event in enumerate(self.events) if event[0] in names), None)) is None:
            self.events.append(tuple((await self.frame())[3:]))
        taken, self.events = self.events[: at + 1], self.events[at + 1 :]
        return taken

    async def ending(self):
        return (await self.until("done", "error"))[-1][1]

    async def ask(self, text, topic=TOPIC):
        assert await self.push("prompt", topic, text=text) == {"queued": False}
        return await self.ending()

    async def closed(self):
        """Reads to the end, and returns the close frame's code and reason."""
        try:
            await self.until()
        except ConnectionClosed as end:
            return end.rcvd and (end.rcvd.code, end.rcvd.reason)


def socket_url(url):
    return url.replace("http", "ws", 1) + "/socket/websocket"


@pytest.fixture
async def dial(served):
    async with AsyncExitStack() as stack:

        async def dial(token=served.token, **options):
            opening = connect(f"{socket_url(served.url)}?token={token}", proxy=None, max_size=None, **options)
            return Client(await stack.enter_async_context(opening))

        yield dial


@pytest.fixture
def joined(dial):
    async def joined(**payload):
        client = await dial()
        client.greeting = await client.push("phx_join", **payload)
        assert "code" not in client.greeting
        return client

    return joined
