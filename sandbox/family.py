"""The descendants of this process. As a subreaper it keeps them all, also after setsid or a double fork."""

import os
import signal
from contextlib import suppress


def descendants() -> dict[int, int]:
    """Each one's process group, by its id. Empty where there is no /proc."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc/self") else ()):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            _, parent, group = file.read().rpartition(b")")[2].split()[:3]
            children.setdefault(int(parent), []).append((int(name), int(group)))
    found: dict[int, int] = {}
    parents = [os.getpid()]
    while parents:
        for child, its_group in children.pop(parents.pop(), ()):
            found[child] = its_group
            parents.append(child)
    return found


def signal_all(leader: int, number: int) -> None:
    """Signal whole groups: that also reaches a child that is forked meanwhile."""
    for group in {leader, *descendants().values()} - {os.getpgrp()}:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def end_all(leader: int) -> None:
    """Return once no descendant is left. `leader` is the first child, which starts a session of its own."""
    if not os.path.isdir("/proc/self"):
        signal_all(leader, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            with suppress(ProcessLookupError, PermissionError):
                if os.getpgid(leader) == os.getpgrp():  # it has not got as far as setsid
                    os.kill(leader, signal.SIGKILL)
            signal_all(leader, signal.SIGKILL)
            os.waitpid(-1, 0)
