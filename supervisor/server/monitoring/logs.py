"""The server's log. While it runs, all that the process or its children write to stderr passes through it."""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.supervisor.server.monitoring.log_format import LogFormat
from pepe.supervisor.server.monitoring.log_writer import LogWriter

_STRAY_BYTES = 65_536
_WARNING = "warning: "

log = logging.getLogger("pepe.server")


class _Handler(logging.Handler):
    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self.form = LogFormat(readable=os.isatty(descriptor))
        self.writer = LogWriter(descriptor, self._lost)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.writer.add(self.form.line(record))
        except Exception:  # logging's own report would print the record's arguments
            self.writer.dropped += 1

    def _lost(self, count: int) -> bytes:
        fields = {"name": log.name, "levelname": "WARNING", "msg": "log lines were dropped", "count": count}
        return self.form.line(logging.makeLogRecord(fields))


def _handlers() -> list[_Handler]:
    return [handler for handler in logging.root.handlers if isinstance(handler, _Handler)]


def dropped() -> int:
    return sum(handler.writer.dropped for handler in _handlers())


def adjust(level: str, mask: Callable[[str], str]) -> None:
    """Libraries stay at `warning` or above: below that they log URLs, headers and frames."""
    for handler in _handlers():
        handler.form.mask = mask
        logging.getLogger("pepe").setLevel(level.upper())
        logging.root.setLevel(logging.ERROR if level == "error" else logging.WARNING)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """For the whole life of a process. A PepeError passes, to be printed as any command's is."""
    try:
        os.fstat(2)
    except OSError:  # closed, and the next file that is opened must not take its place
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    real = os.dup(2)
    logging.root.addHandler(handler := _Handler(real))
    adjust("info", str)
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    sys.unraisablehook = lambda lost: log.error("internal error", exc_info=lost.exc_value)
    threading.excepthook = lambda lost: log.error("internal error", exc_info=lost.exc_value)
    reading, writing = os.pipe()
    os.dup2(writing, 2)
    os.close(writing)
    reader = threading.Thread(target=_read_strays, args=(reading,), name="pepe-stderr", daemon=True)
    reader.start()
    try:
        yield
    except (PepeError, BrokenPipeError):
        raise
    except Exception:
        log.exception("internal error")
        raise SystemExit(1) from None
    finally:
        _restore(real)
        reader.join(0.5)  # a child that outlives us can hold the pipe open
        handler.writer.close()


def _restore(real: int) -> None:
    """Standard output may have been pointed at the same pipe."""
    if sys.stdout and os.path.sameopenfile(1, 2):
        sys.stdout.flush()
        os.dup2(real, 1)
    os.dup2(real, 2)


def _read_strays(descriptor: int) -> None:
    """What `terminal.warn`, a harness or a secret's command prints."""
    with open(descriptor, "rb") as pipe:
        while line := pipe.readline(_STRAY_BYTES):
            text = line.decode(errors="replace").rstrip()
            # The rest of a long line is left out, since it could begin in the middle of a secret.
            while line and not line.endswith(b"\n"):
                line = pipe.readline(_STRAY_BYTES)
            if text:
                message = "warning" if text.startswith(_WARNING) else "output"
                log.warning(message, extra={"detail": text.removeprefix(_WARNING)})


def _show_warning(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
    said = str(message).partition("\n")[0]
    log.warning("warning", extra={"detail": f"{filename}:{lineno}: {category.__name__}: {said}"})
