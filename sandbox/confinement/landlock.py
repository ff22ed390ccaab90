"""Landlock: which files a process can open. It binds the calling thread and all that the thread starts."""

import os
import stat
import struct
import sys
from collections.abc import Iterable

from pepe.sandbox.confinement import kernel

# The same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_SOCK, _MAKE_BLOCK = 1 << 6, 1 << 9, 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV = 1 << 13, 1 << 14, 1 << 15
_RIGHTS_SINCE = {1: (1 << 13) - 1, 2: _REFER, 3: _TRUNCATE, 5: _IOCTL_DEV}
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SOCKETS_AND_SIGNALS = 0b11

ABI_CAP = "PEPE_LANDLOCK_ABI"
TRUNCATE_ABI = 3
SIGNAL_ABI = 6


def abi() -> int:
    """The kernel's Landlock version, or 0 without Landlock. ABI_CAP lowers it, to act as on an older kernel."""
    if sys.platform != "linux":
        return 0
    try:
        version = kernel.syscall(_CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0
    cap = os.environ.get(ABI_CAP, "")
    return min(version, int(cap)) if cap.isdecimal() else version


def restrict(read: Iterable[str], write: Iterable[str], *, execute: bool, version: int) -> None:
    """Allow these paths and nothing else. Paths that do not exist are skipped."""
    handled = sum(rights for since, rights in _RIGHTS_SINCE.items() if version >= since)
    reading = _READ_FILE | _READ_DIR | (_EXECUTE if execute else 0)
    writing = reading | handled & ~(_EXECUTE | _MAKE_CHAR | _MAKE_BLOCK | _MAKE_SOCK | _IOCTL_DEV)
    attributes = struct.pack("=QQQ", handled, 0, _SCOPE_SOCKETS_AND_SIGNALS if version >= SIGNAL_ABI else 0)
    ruleset = kernel.syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for paths, rights in ((read, reading), (write, writing)):
            for path in paths:
                _allow(ruleset, path, rights)
        kernel.syscall(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH | os.O_CLOEXEC)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    try:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _FILE_RIGHTS
        kernel.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)
