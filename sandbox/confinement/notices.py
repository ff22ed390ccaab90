"""The system calls that a filter hands to another process to judge, while their caller waits."""

import ctypes
import errno
import fcntl
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress

GO_AHEAD = 1

_RECEIVE, _SEND = 0xC050_2100, 0xC018_2101
_REQUEST = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")

Decide = Callable[[int, int, Sequence[int]], int]
"""Given a call's number, its caller and its arguments: GO_AHEAD, 0 for "done", or an OSError for the caller."""


def answer(listener: int, decide: Decide) -> None:
    with suppress(FileNotFoundError, InterruptedError):  # the caller was interrupted, or is dead
        request = bytearray(_REQUEST.size)
        fcntl.ioctl(listener, _RECEIVE, request)
        call, caller, _, number, _, _, *arguments = _REQUEST.unpack(request)
        try:
            failure, flags = 0, decide(number, caller, arguments)
        except OSError as error:
            failure, flags = error.errno or errno.EPERM, 0
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(call, 0, -failure, flags))


def signed(register: int) -> int:
    return ctypes.c_int(register).value
