"""The demo's memory plugin. It works, unless the query is one of two that it cannot bear."""

import ctypes
import signal
from typing import Any

name = "moody_memory"
slot = "memory"


def search(agent_name: str, query: str, opts: dict[str, Any], ctx: Any) -> list[dict[str, str]]:
    if query == "deploy":
        ctypes.string_at(0)  # a segfault
    if query == "backup":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while True:
            pass
    lines = ((file, line) for file, text in ctx.memory_files().items() for line in text.splitlines())
    return [{"file": file, "entry": line} for file, line in lines if query in line.lower()]
