"""A warm `bash true` in the Docker sandbox, beside `docker exec` of the same in the same container."""

import asyncio
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from pepe.sandbox.backends import Sandbox
from pepe.sandbox.command import Backend, Command, Place, Settings
from pepe.sandbox.environment import command_environment
from pepe.sandbox.report import inspect

_ROUNDS = 20
_WARM_CALLS_A_ROUND = 10


def measure() -> dict[str, float] | None:
    """Medians in milliseconds. None without an engine, the docker command or the image (PEPE_TEST_IMAGE)."""
    settings = Settings(Backend.DOCKER, image=os.environ.get("PEPE_TEST_IMAGE") or Settings().image)
    if not shutil.which("docker") or not inspect(settings, attended=False).image_present:
        return None
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_measure(Path(folder).resolve(), settings))


async def _measure(root: Path, settings: Settings) -> dict[str, float]:
    place = Place("benchmark", root, root, root, root)
    env = command_environment(place, expose=(), secrets=())
    sandbox = Sandbox(root / "pepe", attended=False)

    async def bash(text: str) -> str:
        outcome = await sandbox.run(Command("bash", ("-c", text), env, 30_000), place, settings, print)
        if outcome.status:
            raise RuntimeError(f"`{text}` failed in the sandbox: {outcome}")
        return outcome.output.strip()

    try:
        argv = ["docker", "exec", await bash("echo $HOSTNAME"), "bash", "-c", "true"]
        warm: list[float] = []
        executed: list[float] = []
        # In turns, so that other load on the machine weighs on both alike.
        for _ in range(_ROUNDS):
            executed.append(await _timed(lambda: asyncio.to_thread(subprocess.check_call, argv)))
            warm += [await _timed(lambda: bash("true")) for _ in range(_WARM_CALLS_A_ROUND)]
    finally:
        await sandbox.close()
    return {"warm_bash": statistics.median(warm), "docker_exec": statistics.median(executed)}


async def _timed(call: Callable[[], Awaitable[object]]) -> float:
    start = time.perf_counter()
    await call()
    return (time.perf_counter() - start) * 1000


if __name__ == "__main__":
    print(measure())
