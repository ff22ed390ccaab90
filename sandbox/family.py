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


def terminate_all(leader: int) -> None:
    """`leader` is the first child, which leads a group. Without /proc that group is all that can be found."""
    for group in set((descendants() or {leader: leader}).values()) - {os.getpgrp()}:
        _send(-group, signal.SIGTERM)


def kill_all(leader: int) -> None:
    """Return once no descendant is left."""
    if not os.path.isdir("/proc/self"):
        _send(-leader, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            found = descendants() or {leader: leader}
            # A signal to a group also reaches a child that is forked meanwhile.
            for target in (*(-group for group in set(found.values()) - {os.getpgrp()}), *found):
                _send(target, signal.SIGKILL)
            os.waitpid(-1, 0)


def _send(target: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(target, number)
