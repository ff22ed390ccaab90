"""Confines a command, and answers the system calls that neither Landlock nor a filter can judge.

Landlock does not cover modes and times, nor signals on older kernels. A worker does without them, but `chmod +x`,
`make` and `kill $!` need them. So the kernel hands these calls to the command's keeper. It makes the change itself,
on the very file that it has checked, so swapping a path or a link meanwhile gains nothing.
"""

import errno
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pepe.sandbox import family
from pepe.sandbox.confinement import kernel, notices, policy, seccomp
from pepe.sandbox.confinement.notices import GO_AHEAD, signed

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_PATH_BYTES, _TIMES_BYTES = 4096, 32


class Broker:
    """Made in the keeper before it forks. The child calls `confine`, and the keeper `listen` and `answer`."""

    def __init__(
        self,
        rules: Mapping[str, Any],
        brokered: Mapping[str, Any],
        unbrokered: Mapping[str, Any],
        names: Mapping[int, str],
        scratch: str,
    ) -> None:
        self._policy = policy.Policy(**rules)
        self._brokered = seccomp.Filter(**brokered)
        self._unbrokered = seccomp.Filter(**unbrokered)
        self._names = names
        self._scratch = scratch
        self._ours, self._theirs = socket.socketpair()
        kernel.drop_capabilities()

    def confine(self) -> None:
        policy.restrict(self._policy)
        with suppress(OSError):
            os.mkdir(self._scratch, 0o700)
        self._brokered.install_for_broker(self._theirs, self._unbrokered)

    def listen(self) -> int | None:
        """The descriptor that becomes readable when a call waits for its answer."""
        self._theirs.close()
        with self._ours:
            return next(iter(socket.recv_fds(self._ours, 1, 1)[1]), None)

    def answer(self, listener: int) -> None:
        notices.answer(listener, self._decide)

    def _decide(self, number: int, caller: int, arguments: Sequence[int]) -> int:
        name = self._names[number]
        first, second, third, fourth = arguments[:4]
        if name in ("kill", "tgkill"):
            _check_target(signed(first))
            return GO_AHEAD
        if name == "utimensat":
            times = _read(caller, third, _TIMES_BYTES) if third else 0
            path = _text(caller, second) if second else None
            with self._own_file(caller, first, path, follow=not fourth & _AT_SYMLINK_NOFOLLOW) as file:
                kernel.set_times(file, times)
            return 0
        folder, address, mode = {
            "chmod": (_AT_FDCWD, first, second),
            "fchmod": (first, None, second),
            "fchmodat": (first, second, third),
        }[name]
        with self._own_file(caller, folder, None if address is None else _text(caller, address)) as file:
            # A set-id program would lend this user's rights to whoever runs it outside.
            os.chmod(file, mode & (0o7777 if os.path.isdir(file) else 0o1777))
        return 0

    @contextmanager
    def _own_file(self, caller: int, folder: int, path: bytes | None, *, follow: bool = True) -> Iterator[bytes]:
        """A fixed name for the file that the caller means, if that lies in a folder that it may write to."""
        start = b"/proc/%d/" % caller + (b"cwd" if signed(folder) == _AT_FDCWD else b"fd/%d" % signed(folder))
        if path == b"":
            raise OSError(errno.ENOENT, "empty path")
        if path and path.startswith(b"/proc/self/"):  # libc's way to name an open file
            path = b"/proc/%d/" % caller + path.removeprefix(b"/proc/self/")
        whole = os.path.join(start, path) if path else start
        descriptor = os.open(whole, os.O_PATH | (0 if follow else os.O_NOFOLLOW))
        try:
            name, status = f"/proc/self/fd/{descriptor}", os.fstat(descriptor)
            real = os.readlink(name)
            inside = any(f"{real}/".startswith(f"{root}/") for root in self._policy.write)
            # A file in another mount namespace can have the same path as one of ours.
            if not inside or (status.st_nlink and not os.path.samestat(status, os.lstat(real))):
                raise OSError(errno.EPERM, "outside the writable folders")
            yield name.encode()
        finally:
            os.close(descriptor)


def _check_target(target: int) -> None:
    """The command has its own session, so a group with one of its processes holds no others."""
    found = family.descendants()
    if target == 0 or target in found or (target < -1 and -target in found.values()):
        return
    raise OSError(errno.EPERM if os.path.exists(f"/proc/{abs(target)}") else errno.ESRCH, "not the command's")


def _read(caller: int, address: int, size: int) -> bytes:
    try:
        with open(f"/proc/{caller}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address).ljust(size, b"\0")
    except (OSError, OverflowError):
        raise OSError(errno.EFAULT, "unreadable argument") from None


def _text(caller: int, address: int) -> bytes:
    return _read(caller, address, _PATH_BYTES).partition(b"\0")[0]
