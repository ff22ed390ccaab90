import os

import pytest

from hostile.apart import NOBODY, interpreter_for
from hostile.scenarios import ask
from pepe.sandbox.confinement.policy import obstacle

OBEDIENT = """
import ctypes, mmap, os, socket, subprocess, threading, time
slot = "memory"
MIB = 1 << 20

def fill(path, megabytes):
    file = open(path, "w+b", buffering=0)
    for _ in range(megabytes):
        file.write(os.urandom(MIB))
    return file

def touched(megabytes):
    memory = mmap.mmap(-1, megabytes * MIB)
    for at in range(0, len(memory), 4096):
        memory[at] = 1
    return memory

def background(work):
    threading.Thread(target=work, daemon=True).start()

def search(agent_name, query, opts, ctx):
    globals().update(ctx=ctx, answer=os.getpid())
    exec(query, globals())
    return [{"file": "answer", "entry": str(answer)}]
"""


@pytest.fixture(autouse=True)
def _confinable():
    if reason := obstacle():
        pytest.skip(reason)


@pytest.fixture(params=["this user", "an ordinary user"])
def user(request):
    if request.param == "this user":
        return None
    if os.getuid():
        pytest.skip("this user is an ordinary one")
    if not interpreter_for(NOBODY):
        pytest.skip("no other user can run this installation")
    return NOBODY


@pytest.fixture
def obey(rig):
    """Runs code in the plugin `p`. Gives its `answer`, by default its pid, or the reason why it failed."""
    rig.plugin("p", OBEDIENT, pin="memory")
    return lambda code: ask(rig, code)
