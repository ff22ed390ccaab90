"""A tool in another process, as a plugin's in a confined worker."""

import asyncio
import itertools
import json
import tempfile
from pathlib import Path

import work
from with_pepe import furnish

from pepe.protocol.events import ignore
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.state import begin


async def _measure(file: ConfigFile) -> dict[str, float]:
    async with supervisor(file) as services:
        toolbox = (await begin(await slots_for(services, TurnRequest(""), ignore), TurnRequest(""))).toolbox

        revisions, plugin = itertools.count(1), file.home.plugins / "adding.py"
        code = plugin.read_text()

        async def add(less: int = 0) -> str:
            return (await toolbox.tools["add"].prepare(toolbox.ctx, {"a": 1, "b": 2 - less})()).text

        async def add_in_a_new_worker() -> str:
            """Only a worker that has loaded this revision gives 3."""
            plugin.write_text(code.replace("a + b", f"a + b + {(revision := next(revisions))}"))
            return await add(revision)

        return {"call": await work.median_ms(add, 2000), "start": await work.median_ms(add_in_a_new_worker, 25)}


with tempfile.TemporaryDirectory() as folder:
    print(json.dumps(asyncio.run(_measure(ConfigFile(furnish(Path(folder), "http://127.0.0.1/unused"))))))
