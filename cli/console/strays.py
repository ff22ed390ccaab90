"""What is written past the console, by a warning, a harness or a child of one."""

import asyncio
import codecs
import os
import select
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_READ_BYTES = 65_536
# A line that has no end by then is shown as it is.
_LINE_SECONDS = 0.2


@contextmanager
def caught(show: Callable[[str], None]) -> Iterator[None]:
    """Meanwhile, the lines written to descriptors 1 and 2 are given to `show`, on the event loop."""
    loop = asyncio.get_running_loop()
    waiting: deque[str] = deque()

    def deliver() -> None:
        while waiting:
            show(waiting.popleft())

    def collect() -> None:
        for lines in _lines(source, stopped):
            waiting.append(lines)
            loop.call_soon_threadsafe(deliver)

    (source, sink), (stopped, stop) = os.pipe(), os.pipe()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    # A thread, since the loop itself may be the writer, and would wait for ever on a full pipe.
    reader = threading.Thread(target=collect, name="stray output", daemon=True)
    reader.start()
    for descriptor in saved:
        os.dup2(sink, descriptor)
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
        os.write(stop, b".")
        reader.join()
        for descriptor in (source, sink, stopped, stop, *saved.values()):
            os.close(descriptor)
        deliver()


def _lines(source: int, stopped: int) -> Iterator[str]:
    decoder, rest = codecs.getincrementaldecoder("utf-8")("replace"), ""
    while True:
        ready = select.select([source, stopped], [], [], _LINE_SECONDS if rest else None)[0]
        if source in ready:
            whole, newline, rest = (rest + decoder.decode(os.read(source, _READ_BYTES))).rpartition("\n")
            if newline:
                yield whole
        if rest and (ready != [source] or len(rest) > _READ_BYTES):
            yield rest
            rest = ""
        if stopped in ready:
            return
