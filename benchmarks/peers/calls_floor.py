"""The least that a call to a worker can cost: an echo between the supervisor's socket and a stock ZeroMQ DEALER."""

import asyncio
import json
import subprocess
import sys
import tempfile

import work

from pepe.protocol.codec import Body
from pepe.workers.channel import Channel

_ECHO = """
import sys, zmq
socket = zmq.Context().socket(zmq.DEALER)
socket.connect("ipc://" + sys.argv[1])
while True:
    socket.send(socket.recv())
"""


class _Line:
    def __init__(self, path: str) -> None:
        self.heard = asyncio.Future[str]()
        self.channel = Channel(path, self, lambda error: self.heard.set_exception(error))

    async def echo(self) -> str:
        self.heard = asyncio.Future()
        self.channel.send(b"3")
        return await self.heard

    def connected(self) -> None:
        self.heard.set_result("")

    def received(self, body: Body) -> None:
        self.heard.set_result(body.decode())

    def disconnected(self) -> None:
        self.heard.cancel()


async def _measure(path: str) -> float:
    line = _Line(path)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", _ECHO, path, stdin=subprocess.DEVNULL)
    try:
        await line.heard
        return await work.median_ms(line.echo, 2000)
    finally:
        line.channel.close()
        process.kill()
        await process.wait()


with tempfile.TemporaryDirectory() as folder:
    print(json.dumps({"call": asyncio.run(_measure(f"{folder}/socket"))}))
