import asyncio
import os
import sys

import pytest

from pepe.sandbox.confinement import seccomp
from pepe.workers.launcher import Launcher

pytestmark = pytest.mark.anyio


async def test_a_launcher_that_fails_says_why():
    launcher, ended = Launcher(), asyncio.Future()
    try:
        await launcher.ready.wait()
        with open(os.devnull, "wb") as output:
            launcher.spawn(launcher.reserve()[0], {}, output.fileno(), ended.set_result)
        assert "the worker launcher ended: KeyError: 'policy'" in str(await ended)
    finally:
        await launcher.close()


@pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")
def test_a_python_without_memfd_create_compiles_the_same_filter(monkeypatch):
    usual = seccomp._compile([])
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert seccomp._compile([]) == usual
