"""Reading what is typed or piped in, without holding up the event loop."""

import asyncio
import os
import select
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

from pepe.cli import terminal
from pepe.protocol import limits
from pepe.protocol.encoding import decode, sniff
from pepe.protocol.errors import UsageError

INPUT_BYTES = 10 * limits.MIB
_QUIET_WAIT_SECONDS = 3
# Linux drops what is typed past this, and says nothing.
_TYPED_LINE_BYTES = 4095


async def typed_bytes(descriptor: int) -> bytes:
    """What comes next: from a terminal, a line. Empty at the end."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    try:
        with suppress(PermissionError):  # /dev/null cannot be waited for, and never needs to be
            loop.add_reader(descriptor, readable.set)
            await readable.wait()
        return os.read(descriptor, 65_536)
    except OSError:
        return b""
    finally:
        loop.remove_reader(descriptor)


async def typed_message(descriptor: int) -> str | None:
    """A line from a terminal, with those that wait behind it, as after a paste. None at the end."""
    typed = [await typed_bytes(descriptor)]
    while typed[-1] and select.select([descriptor], [], [], 0)[0]:
        typed.append(await typed_bytes(descriptor))
    if any(len(line.removesuffix(b"\n")) >= _TYPED_LINE_BYTES for line in typed):
        raise UsageError(
            f"The terminal cuts a line at {_TYPED_LINE_BYTES} bytes, so nothing was sent. Name a file, or pipe it in."
        )
    return decode(b"".join(typed)).rstrip("\n") if typed[0] else None


async def piped_bytes(limit: int) -> bytes:
    """Standard input to its end, or until it is past the limit."""
    note = "note: waiting for standard input. If there is none, add </dev/null to the command."
    data, quiet = bytearray(), asyncio.get_running_loop().call_later(_QUIET_WAIT_SECONDS, terminal.say, note)
    try:
        while sys.stdin and len(data) <= limit and (more := await typed_bytes(0)):
            quiet.cancel()
            data += more
    finally:
        quiet.cancel()
    return bytes(data)


def as_text(data: bytes) -> str:
    if len(data) > INPUT_BYTES:
        raise UsageError(
            f"The piped input is over the limit of {INPUT_BYTES // limits.MIB} MiB. Name the file instead."
        )
    if "\0" in (text := decode(data)):
        raise UsageError("The piped input is not text.")
    return text.replace("\r\n", "\n").rstrip("\n")


async def lines(descriptor: int) -> AsyncIterator[str]:
    """Each as soon as it has come. A file or UTF-16 is read whole, since its encoding shows only at its start."""
    pending, first = bytearray(), True
    whole = stat.S_ISREG(os.fstat(descriptor).st_mode)
    while len(pending) <= INPUT_BYTES and (data := await typed_bytes(descriptor)):
        if first and (encoding := sniff(data)) and encoding.wide:
            whole = True
        first = False
        head, newline, tail = (b"", b"", data) if whole else data.rpartition(b"\n")
        if newline:
            for line in as_text(bytes(pending + head + newline)).split("\n"):
                yield line
            pending.clear()
        pending += tail
    for line in as_text(bytes(pending)).split("\n") if pending else ():
        yield line
