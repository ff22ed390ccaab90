"""With the `phoenix` package of npm, under node."""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from pepe.supervisor.demo.scripted_model import call
from support.rig import said
from support.sockets import socket_url

pytestmark = pytest.mark.anyio

CLIENT = Path(__file__).with_name("phoenix")


def unavailable(reason):
    (pytest.fail if os.environ.get("PEPE_REQUIRE_DOWNLOADS") == "1" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def node_modules(request, tmp_path_factory):
    if not (shutil.which("node") and shutil.which("npm")):
        unavailable("needs node and npm")
    cache = getattr(request.config, "cache", None)
    cache = cache.mkdir("phoenix") if cache else tmp_path_factory.mktemp("phoenix")
    folder = cache / hashlib.sha256((CLIENT / "package-lock.json").read_bytes()).hexdigest()[:12]
    with FileLock(cache / "lock"):
        if not folder.exists():
            partial = shutil.copytree(CLIENT, folder.with_suffix(".part"), dirs_exist_ok=True)
            install = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--fetch-retries=0"]
            done = subprocess.run(install, cwd=partial, capture_output=True, text=True)
            if done.returncode:
                unavailable(f"npm could not install phoenix: {done.stderr[-300:]}")
            partial.rename(folder)
    return folder / "node_modules"


@pytest.mark.slow
async def test_the_phoenix_client_talks_reconnects_and_signs_in_both_ways(node_modules, rig, served):
    model = rig.script(call("read_file", path="a"), "A", "B")
    (rig.workspace / "a").write_text("words")
    command = ["node", CLIENT / "client.js", socket_url(served.url).removesuffix("/websocket"), served.token]
    environment = {**os.environ, "NODE_PATH": str(node_modules)}
    done = await asyncio.to_thread(subprocess.run, command, env=environment, capture_output=True, timeout=50)
    assert done.returncode == 0, done.stderr
    *talked, (status, stray), joined, reset, refused = json.loads(done.stdout)
    greeting, started = ["ok", {"running": False, "unsent": []}], ["ok", {"queued": False}]
    assert [each for each in talked if each != started] == [
        greeting,
        ["tool_call", {"name": "read_file", "arguments": '{"path": "a"}'}],
        ["tool_result", {"name": "read_file", "output": "words"}],
        ["delta", {"text": "A"}],
        ["done", {"content": "A"}],
        ["delta", {"text": "B"}],
        ["done", {"content": "B"}],
    ]
    assert (talked.count(started), said(model.requests[-1])[-2:]) == (2, ["A", "two"])
    assert (status, stray["code"], joined, reset) == ("error", "model_not_found", greeting, ["ok", {}])
    assert "401" in refused
