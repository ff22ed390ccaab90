"""The files in deploy/ keep in step with the code."""

import asyncio
import json
import re
import shlex
import shutil
import subprocess
import tomllib

import pytest
import typer
import yaml

from pepe.cli.main import build
from pepe.protocol.slots import HARNESS
from pepe.supervisor.config.server_schema import RetentionEntry, ServerEntry
from support.rig import ROOT

SERVER = ServerEntry()
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
SERVICE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["pepe"]


def unit(key):
    return " ".join(re.findall(rf"^{key}=(.*)", (ROOT / "deploy/pepe.service").read_text(), re.MULTILINE))


def instruction(name):
    return re.findall(rf"^\s*{name} (.*)", DOCKERFILE, re.MULTILINE)


def named_in_code(pattern):
    files = (path for folder in ("sandbox", "workers", "supervisor") for path in (ROOT / folder).rglob("*.py"))
    return {name for path in files for name in re.findall(pattern, path.read_text())}


def test_both_start_a_command_that_exists():
    serve = typer.main.get_command(build(("serve", "doctor"))).commands["serve"]
    for name, *arguments in (shlex.split(unit("ExecStart"))[1:], json.loads(instruction("CMD")[-1])):
        given = serve.make_context(name, arguments).params
        assert (name, given["port"] or SERVER.port) == ("serve", SERVER.port)
    assert SERVICE["ports"] == [f"127.0.0.1:{SERVER.port}:{SERVER.port}"]


def test_a_stop_outlasts_the_drain_and_spares_the_workers():
    assert min(int(unit("TimeoutStopSec")), int(SERVICE["stop_grace_period"][:-1])) >= SERVER.drain_ms / 1000 + 10
    assert unit("KillMode") == "mixed"


def test_the_unit_allows_the_sockets_that_the_code_opens():
    assert (
        {"AF_NETLINK"}
        <= named_in_code(r"socket\.(AF_\w+)") - {"AF_UNSPEC"}
        <= {*unit("RestrictAddressFamilies").split()}
    )


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_takes_every_line_of_the_unit(tmp_path):
    text = (ROOT / "deploy/pepe.service").read_text().replace("/opt/pepe/bin/pepe", shutil.which("true"))
    (path := tmp_path / "pepe.service").write_text(text)
    done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (done.returncode, "pepe.service" in done.stderr) == (0, False), done.stderr


def test_the_image_is_given_all_that_the_package_is_built_from():
    document = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, folders = document["project"], document["tool"]["setuptools"]["package-dir"].values()
    needed = {"pyproject.toml", "requirements.lock", project["readme"], *project["license-files"], *folders}
    assert set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)) == needed


@pytest.mark.anyio
async def test_the_health_check_passes_until_the_server_drains(served):
    code = json.loads(instruction("CMD")[0])[-1].replace(str(SERVER.port), str(served.site.addresses[0][1]))
    for served.site.turns.draining in (False, True):
        with pytest.raises(SystemExit) as ended:
            await asyncio.to_thread(exec, code, {})
        assert ended.value.code == served.site.turns.draining


def test_the_proxy_takes_the_largest_body_and_the_longest_turn():
    proxy = dict(re.findall(r"^\s+(\w+) (\S+);", (ROOT / "deploy/nginx.conf").read_text(), re.MULTILINE))
    assert proxy["client_max_body_size"] == f"{SERVER.max_body_mb}m"
    assert int(proxy["proxy_read_timeout"][:-1]) * 1000 > HARNESS.timeout_ms
    assert proxy["proxy_pass"] == f"http://{SERVER.host}:{SERVER.port}"


def test_the_manual_has_every_retention_key_with_its_default():
    rows = dict(re.findall(r"^\| `(\w+_(?:days|mb))` \| (.*?) \|", (ROOT / "docs/deployment.md").read_text(), re.M))
    assert rows == {key: str(value or "no limit") for key, value in RetentionEntry()}
