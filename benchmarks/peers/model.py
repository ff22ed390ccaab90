"""The model that all contestants ask, as a program of its own. It prints its port."""

import asyncio
import json
import re
from collections.abc import Iterator
from typing import Any

import work

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_PROMPT = re.compile(r"Add to (\d+), (\d+) times")
_FRAME = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "light"}


def _delta(finish: str | None = None, **delta: Any) -> str:
    return json.dumps({**_FRAME, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _events(body: bytes) -> Iterator[str]:
    messages = [message for message in json.loads(body)["messages"] if message["role"] not in ("system", "developer")]
    asked = max(at for at, message in enumerate(messages) if message["role"] == "user")
    found = _PROMPT.search(_text(messages[asked]))
    assert found
    # Pepe wraps what a plugin wrote, and some others quote a result.
    results = [re.findall(r"\d+", _text(message))[-1] for message in messages[asked:] if message["role"] == "tool"]
    total = int(results[-1] if results else found[1])
    if len(results) < int(found[2]):
        function = {"name": "add", "arguments": json.dumps({"a": total, "b": 1})}
        call = {"index": 0, "id": f"call_{len(results)}", "type": "function", "function": function}
        yield from (_delta(role="assistant", tool_calls=[call]), _delta("tool_calls"))
    else:
        yield from (_delta(role="assistant", content=piece) for piece in work.answer(total, asked))
        yield _delta("stop")
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20, "total_tokens": len(body) // 4 + 20}
    yield from (json.dumps({**_FRAME, "choices": [], "usage": usage}), "[DONE]")


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            length = re.search(rb"(?i)content-length: *(\d+)", await reader.readuntil(b"\r\n\r\n"))
            events = (f"data: {data}\n\n".encode() for data in _events(await reader.readexactly(int(length[1]))))
            writer.write(_HEAD)
            for event in events:
                writer.write(b"%x\r\n%b\r\n" % (len(event), event))
            writer.write(b"0\r\n\r\n")
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def _main() -> None:
    server = await asyncio.start_server(_serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main())
