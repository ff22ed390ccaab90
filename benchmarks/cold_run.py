"""A whole `pepe run` process, from exec to exit, against a scripted model on loopback."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.demo.scripted_model import Body, ScriptedModel, Step, call

_RUNS = 15
_PLUGIN = 'slot = "memory"\ndef search(agent_name, query, opts):\n    return []\n'
# A child's peak memory starts from its parent's, so a small interpreter stands between this process and Pepe.
_TIMER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""


def measure(*, plugin: bool) -> dict[str, float]:
    """Median seconds, and MB of the largest process. The turn is one memory_search and then an answer."""
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(script) as model:
        home = Home.at(Path(folder, "home"))
        with ConfigFile(home).edit() as draft:
            draft.raw["models"] = {"scripted": {"base_url": model.base_url, "model": "scripted"}}
            if plugin:
                (home.make(home.plugins) / "bench.py").write_text(_PLUGIN)
                draft.raw["slots"] = {"memory": "bench"}
        # The first run makes the database and the bytecode caches.
        seconds, peaks = zip(*[run(home) for _ in range(_RUNS + 1)][1:], strict=True)
    return {"seconds": statistics.median(seconds), "mb": statistics.median(peaks) / 1e6}


def libraries_alone() -> float:
    """Median seconds for an interpreter that only imports what every run needs."""
    code = "import asyncio, httptools, os, sqlite3, typer; from pydantic import BaseModel; os._exit(0)"
    command = [sys.executable, "-c", code]
    return statistics.median(_timed(command, {})[0] for _ in range(_RUNS))


def script(body: Body) -> Step:
    return "Nothing found." if body["messages"][-1]["role"] == "tool" else call("memory_search", query="tea")


def run(home: Home) -> tuple[float, float]:
    return timed_pepe(home, ["run", "--fail-on-fallback", "Any tea?"], "Nothing found.\n")


def timed_pepe(home: Home, arguments: list[str], answer: str) -> tuple[float, float]:
    command = [str(Path(sys.executable).with_name("pepe")), *arguments]
    return _timed(command, {"PEPE_HOME": str(home.root), "PEPE_CONFIG": ""}, answer)


def _timed(command: list[str], env: dict[str, str], answer: str = "") -> tuple[float, float]:
    done = subprocess.run(
        [sys.executable, "-S", "-c", _TIMER, *command],
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **env},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode or not done.stdout.startswith(answer):
        raise RuntimeError(f"the run failed: {done.stdout}{done.stderr}")
    seconds, peak = map(float, done.stdout.splitlines()[-1].split())
    return seconds, peak
