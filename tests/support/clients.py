"""Reading the HTTP API's replies, and a client that is a bare socket."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

GO = [{"role": "user", "content": "go"}]


def frames(text):
    return [json.loads(line[6:]) for line in text.split("\n\n") if line.startswith("data: {")]


def content_of(response):
    """Of a reply, streamed or not, that must have ended well."""
    assert response.status_code == 200, response.text
    if response.headers["content-type"] == "application/json":
        return response.json()["choices"][0]["message"]["content"]
    assert response.text.endswith("data: [DONE]\n\n"), response.text[-300:]
    return "".join(choice["delta"].get("content", "") for frame in frames(response.text) for choice in frame["choices"])


@asynccontextmanager
async def asking(served, **fields):
    """A socket that has sent a request, and reads only when it is told to."""
    body, loop = json.dumps({"model": "assistant", "messages": GO, **fields}), asyncio.get_running_loop()
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: {served.url[7:]}\r\nContent-Type: application/json\r\n"
    head += f"Authorization: Bearer {served.token}\r\n"
    with socket.socket() as line:
        line.setblocking(False)
        await loop.sock_connect(line, served.site.addresses[0])
        await loop.sock_sendall(line, f"{head}Connection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        yield line


async def read_until(line, mark=None):
    """Without a mark, to the end."""
    data = bytearray()
    while not (mark and mark in data) and (more := await asyncio.get_running_loop().sock_recv(line, 1 << 20)):
        data += more
    return bytes(data)
