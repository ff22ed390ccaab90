"""Running a scenario in a supervisor of its own: as another user, on a lesser kernel, or to measure its memory."""

import asyncio
import importlib
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

NOBODY = 65534
_START = f"""
import site, sys
site.addsitedir({sysconfig.get_path("purelib")!r})
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
"""


def _python(interpreter, code, *arguments, user=None, **options):
    identity = {} if user is None else {"user": user, "group": user, "extra_groups": []}
    command = [interpreter, "-B", "-c", _START + code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd="/", **identity, **options)


@cache
def interpreter_for(user):
    """One that this user can run Pepe with, or None. Ours may lie in a home that is closed to others."""
    for interpreter in (sys.executable, "/usr/bin/python3"):
        try:
            if _python(interpreter, "import hostile.apart, pepe.workers.forkserver", user=user).returncode == 0:
                return interpreter
        except OSError:
            continue
    return None


def run_apart(scenario, *, user=None, env=None, before=""):
    """What the async function `scenario(rig, folder)` returns. The code `before` runs first."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user is not None:
            os.chown(folder, user, user)
        done = _python(
            sys.executable if user is None else interpreter_for(user),
            f"{before}\nfrom hostile.apart import main\nmain(*sys.argv[1:])",
            *(scenario.__module__, scenario.__name__, folder),
            user=user,
            env={"PATH": "/usr/bin:/bin", "HOME": f"{folder}/user", **(env or {})},
        )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return json.loads(done.stdout)


def main(module, name, folder):
    from pepe.supervisor.config.file import ConfigFile
    from pepe.supervisor.config.home import Home
    from pepe.supervisor.core import supervisor
    from pepe.supervisor.plugins import catalog
    from support.rig import Rig

    async def run():
        home = Home.at(f"{folder}/home")
        with ExitStack() as servers:
            async with supervisor(ConfigFile(home)) as services:
                return await getattr(importlib.import_module(module), name)(Rig(home, services, servers), Path(folder))

    catalog.PATIENCE_SECONDS = 60
    print(json.dumps(asyncio.run(run())))
