"""What a process and its descendants hold, as the kernel reports it."""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path


def children(pid: int) -> list[int]:
    """Those that have ended and were never reaped count too."""
    found: list[int] = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                found += map(int, (task / "children").read_text().split())
    return found


def family(pid: int) -> list[int]:
    return [pid, *(member for child in children(pid) for member in family(child))]


def status(pid: int, field: str) -> int:
    """0 for a process that has ended."""
    with suppress(OSError):
        if found := re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE):
            return int(found[1])
    return 0


def megabytes(pid: int, field: str = "VmRSS") -> float:
    """Of the whole family. A page that several share is counted for each."""
    return sum(status(member, field) for member in family(pid)) * 1024 / 1e6


def descriptors(pid: int) -> int:
    with suppress(OSError):
        return len(os.listdir(f"/proc/{pid}/fd"))
    return 0


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def kill_child(parent: int, pid: int) -> bool:
    """Through a handle, so that a number which has passed to another process is never hit."""
    with suppress(ProcessLookupError):
        handle = os.pidfd_open(pid)
        try:
            if status(pid, "PPid") == parent and status(pid, "VmRSS"):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
                return True
        finally:
            os.close(handle)
    return False
