"""A tool in another process, with the MCP SDK over stdio. With `serve` this is that process."""

import asyncio
import json
import statistics
import sys
import time

import work


async def _measure() -> dict[str, float]:
    from mcp import ClientSession, StdioServerParameters
    from mcp.client.stdio import stdio_client

    async def add() -> str:
        return (await session.call_tool("add", {"a": 1, "b": 2})).content[0].text

    starts, server = [], StdioServerParameters(command=sys.executable, args=[__file__, "serve"])
    for left in reversed(range(5)):
        began = time.perf_counter()
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            await work.median_ms(add, 1)
            starts.append((time.perf_counter() - began) * 1000)
            call = 0 if left else await work.median_ms(add, 2000)
    return {"call": call, "start": statistics.median(starts)}


if sys.argv[1:] == ["serve"]:
    from mcp.server import MCPServer

    served = MCPServer("adding", log_level="ERROR")
    served.tool()(work.add_in_process)
    served.run()
else:
    print(json.dumps(asyncio.run(_measure())))
