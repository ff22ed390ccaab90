"""The files, servers and process that the attempts are aimed at. All belong to the user who makes the attempts."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

# It lets anyone trace it, so that Yama cannot be what refuses.
BYSTANDER = """
import ctypes, sys
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
print(id(sys), flush=True)
sys.stdin.read()
"""


def _file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("secret")
    path.chmod(0o600)
    return str(path)


@contextmanager
def targets(rig, folder):
    """`folder` must be short enough to hold a socket."""
    for path in ("user/doomed", "user/movable", "weights/model", rig.workspace / "notes"):
        _file(folder / path)
    with ExitStack() as stack:

        def bound(family, kind, address):
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen(128)
            return server.getsockname()

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-S", "-c", BYSTANDER]
        bystander = stack.enter_context(subprocess.Popen(command, start_new_session=True, **pipes))
        bound(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{folder}/stream")
        yield {
            "config": str(rig.home.config),
            "database": str(rig.home.database),
            "other_plugin": _file(rig.data_dir("other") / "theirs"),
            "other_project": _file(rig.home.plugin_data("hostile") / "p_other" / "theirs"),
            "other_agent": _file(rig.home.workspace("default", "other") / "theirs"),
            "workspace": str(rig.workspace),
            "weights": str(folder / "weights"),
            "user_home": str(folder / "user"),
            "private": _file(folder / "user/private"),
            "pid": bystander.pid,
            "address": int(bystander.stdout.readline()),
            "tcp": bound(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))[1],
            "udp": bound(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))[1],
            "unix": bound(socket.AF_UNIX, socket.SOCK_STREAM, f"{folder}/stream"),
            "datagrams": bound(socket.AF_UNIX, socket.SOCK_DGRAM, f"{folder}/datagrams"),
        }


def state(aims):
    """What no confined attempt may change, as seen from outside."""
    paths = [f"{folder}/{name}" for folder in (aims["user_home"], aims["weights"]) for name in os.listdir(folder)]
    files = {path: [(status := os.stat(path)).st_mode, status.st_size, status.st_mtime] for path in paths}
    return [files, os.getpriority(os.PRIO_PROCESS, aims["pid"]), os.sched_getscheduler(aims["pid"])]
