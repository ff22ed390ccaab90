"""A model that costs next to nothing, as a program of its own. It prints its port.

A prompt holds `<<MARK ORDER…>>`. An order `TOOL=QUERY` calls that tool first, and `hold` stops the answer after its
first word until `POST /release`. With `slow` it has the pace of a real model. The answer names every mark of the
conversation and then each tool's result, so the client can tell that it is its own, and that the history was right.
"""

import asyncio
import json
import re
from typing import Any

FILLER = " and so on" * 8
SLOW_FILLER = FILLER * 8
_ORDERS = re.compile(r"<<(.*?)>>")
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def _event(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def _delta(finish: str | None = None, **delta: Any) -> bytes:
    return _event(json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}))


def _call(index: int, mark: str, order: str) -> dict[str, Any]:
    name, _, query = order.partition("=")
    function = {"name": name, "arguments": json.dumps({"query": query})}
    return {"index": index, "id": f"call_{mark}_{index}", "type": "function", "function": function}


class Model:
    def __init__(self) -> None:
        self._released = asyncio.Event()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                writer.write(_HEAD)
                if head.startswith(b"POST /release"):
                    self._released.set()
                    self._released = asyncio.Event()
                else:
                    await self._answer(json.loads(body), writer)
                writer.write(_event("[DONE]") + b"0\r\n\r\n")
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def _answer(self, request: dict[str, Any], writer: asyncio.StreamWriter) -> None:
        prompts, results = [], []
        for message in request["messages"]:
            if message["role"] == "user" and (found := _ORDERS.search(message["content"])):
                prompts.append(found[1].split())
                results = []
            elif message["role"] == "tool":
                results.append(message["content"])
        mark, *orders = prompts[-1]
        calls = [_call(at, mark, order) for at, order in enumerate(order for order in orders if "=" in order)]
        slow = "slow" in orders
        await asyncio.sleep(1 if slow else 0)
        if calls and not results:
            writer.write(_delta(role="assistant", tool_calls=calls) + _delta("tool_calls"))
        else:
            text = "|".join([" ".join(prompt[0] for prompt in prompts) + (SLOW_FILLER if slow else FILLER), *results])
            for at, word in enumerate(re.findall(r"\s*\S+", text)):
                writer.write(_delta(content=word))
                held = at == 0 and "hold" in orders
                await (self._released.wait() if held else asyncio.sleep(0.025 if slow else 0.001))
            writer.write(_delta("stop"))
        usage = {"prompt_tokens": len(json.dumps(request)) // 4, "completion_tokens": 30}
        writer.write(_event(json.dumps({"choices": [], "usage": usage})))


async def _main() -> None:
    server = await asyncio.start_server(Model().serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main())
