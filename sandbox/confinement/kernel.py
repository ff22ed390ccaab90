"""The Linux calls that Python's standard library lacks."""

import ctypes
import os

PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15
PR_GET_NAME = 16
PR_GET_SECCOMP = 21
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

_CAPABILITY_VERSION_3 = 0x20080522
_AT_FDCWD = -100

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: int | bytes) -> int:
    # Variadic functions read whole registers, so each number is passed as a long.
    passed = [ctypes.c_long(item) if isinstance(item, int) else item for item in arguments]
    result: int = getattr(_libc, name)(*passed)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}({arguments[0]!r}): {os.strerror(number)}")
    return result


def syscall(number: int, *arguments: int | bytes) -> int:
    return _call("syscall", number, *arguments)


def prctl(option: int, value: int | bytes = 0) -> int:
    return _call("prctl", option, value, 0, 0, 0)


def set_times(path: bytes, times: bytes | int) -> None:
    """Takes two raw timespecs, or 0 for now. `os.utime` cannot leave one of the times as it is."""
    _call("utimensat", _AT_FDCWD, path, times, 0)


def drop_capabilities() -> None:
    """Leave root with an ordinary user's rights. With no_new_privs set, an exec cannot bring them back."""
    _call("capset", bytes((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)), bytes(24))
