"""Reading what is typed or piped in, without holding up the event loop."""

import asyncio
import os
import stat
from collections.abc import AsyncIterator
from contextlib import suppress

from pepe.protocol import limits
from pepe.protocol.encoding import decode
from pepe.protocol.errors import UsageError

INPUT_BYTES = 10 * limits.MIB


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


def as_text(data: bytes) -> str:
    if len(data) > INPUT_BYTES:
        raise UsageError(
            f"The piped input is over the limit of {INPUT_BYTES // limits.MIB} MiB. Name the file instead."
        )
    if "\0" in (text := decode(data)):
        raise UsageError("The piped input is not text.")
    return text.replace("\r\n", "\n").rstrip("\n")


async def lines(descriptor: int) -> AsyncIterator[str]:
    """Each as soon as it has come. A file is read whole, since its encoding shows only at its start."""
    pending = bytearray()
    whole = stat.S_ISREG(os.fstat(descriptor).st_mode)
    while len(pending) <= INPUT_BYTES and (data := await typed_bytes(descriptor)):
        head, newline, tail = (b"", b"", data) if whole else data.rpartition(b"\n")
        if newline:
            for line in as_text(bytes(pending + head + newline)).split("\n"):
                yield line
            pending.clear()
        pending += tail
    for line in as_text(bytes(pending)).split("\n") if pending else ():
        yield line
