"""An MCP server written with the official SDK. With a descriptor as its argument, it serves HTTP on that socket."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("sample", log_level="WARNING")


class Point(BaseModel):
    x: int
    y: int


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="geometry.sum")
def geometry_sum(points: list[Point]) -> int:
    return sum(point.x + point.y for point in points)


@server.tool()
def refuse() -> str:
    raise ToolError("no such order")


@server.tool()
def picture() -> Image:
    return Image(data=b"12345", format="png")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def crash(note: str) -> str:
    with open(note, "a") as file:
        file.write("called\n")
    os._exit(3)


@server.tool()
def hang() -> str:
    threading.Event().wait()


@server.tool(description=f"Uses {os.environ.get('TOKEN')}.")
def environment() -> dict[str, str]:
    print("my token is", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
    return {**os.environ, "reversed": os.environ.get("TOKEN", "")[::-1]}


@server.tool()
def header(name: str, ctx: Context) -> str:
    value = ctx.request_context.request.headers.get(name, "")
    return f"{value} {value[::-1]}"


@server.tool()
def attempt(what: str, target: str = "") -> str:
    attempts = {
        "read": lambda: Path(target).read_text(),
        "write": lambda: Path(target).write_text("written"),
        "connect": lambda: socket.create_connection(("127.0.0.1", int(target))).close(),
        "start": lambda: subprocess.run(["true"], check=True),
    }
    try:
        attempts[what]()
    except PermissionError:
        return "denied"
    return "done"


def handshake_only(app):
    """As a server from before the protocol's stateless version, which keeps sessions."""

    async def older(scope, receive, send):
        if (b"mcp-method", b"server/discover") not in scope.get("headers", ()):
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 400})
        return await send({"type": "http.response.body"})

    return older


if __name__ == "__main__" and sys.argv[1:]:
    import uvicorn

    app = server.streamable_http_app()
    config = uvicorn.Config(handshake_only(app) if "sessions" in sys.argv else app, log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
elif __name__ == "__main__":
    server.run()
