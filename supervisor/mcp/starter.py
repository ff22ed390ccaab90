"""Run as a script: gives up the right to start processes, which the worker needed, then becomes the server."""

import ctypes
import os
import signal
import struct
import sys

_SET_MODE_FILTER = 1


def _install(system_call: int, program: bytes) -> None:
    buffer = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    numbers = map(ctypes.c_long, (system_call, _SET_MODE_FILTER, 0))
    if ctypes.CDLL(None, use_errno=True).syscall(*numbers, header):
        sys.exit(f"The server was not started, since seccomp failed: {os.strerror(ctypes.get_errno())}")


def start(rules: str, *argv: str) -> None:
    if rules:
        system_call, program = rules.split(",")
        _install(int(system_call), bytes.fromhex(program))
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(argv[0], argv)
    except OSError as error:
        sys.exit(f"It cannot be run: {error.strerror}: '{argv[0]}'")


if __name__ == "__main__":
    start(*sys.argv[1:])
