"""A log record as one line, of JSON or of text, with nothing in it that could be a secret or a message."""

import json
import logging
import re
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pepe.protocol.text import printable, well_formed
from pepe.supervisor.config.secrets import API_TOKEN, MASK

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime", "color_message"}
_FIELD_CHARACTERS = 1000
_FRAMES = 40
_CAUSES = 5


class LogFormat:
    def __init__(self, *, readable: bool) -> None:
        self.mask: Callable[[str], str] = str
        self._readable = readable

    def line(self, record: logging.LogRecord) -> bytes:
        fields: dict[str, Any] = {
            "time": f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03}Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._clean(record.getMessage() if _is_ours(record) else _without_data(record)),
        }
        for name, value in vars(record).items() if _is_ours(record) else ():
            if name not in _STANDARD and value is not None:
                fields.setdefault(name, value if isinstance(value, int | float) else self._clean(str(value)))
        if record.exc_info and record.exc_info[1]:
            fields["error"] = type(record.exc_info[1]).__name__
            fields["traceback"] = _frames(record.exc_info[1])
        return f"{_as_text(fields, record.created) if self._readable else json.dumps(fields)}\n".encode()

    def _clean(self, text: str) -> str:
        # Masked before it is shortened: half of a secret would no longer match.
        return well_formed(API_TOKEN.sub(MASK, self.mask(text))[:_FIELD_CHARACTERS])


def _is_ours(record: logging.LogRecord) -> bool:
    return record.name.startswith("pepe.")


def _without_data(record: logging.LogRecord) -> str:
    """A library's own words, without the values that it quotes."""
    text = str(record.msg)
    if record.args and isinstance(record.args, tuple):
        with suppress(TypeError, ValueError):
            text %= tuple(value if isinstance(value, int | float) else "..." for value in record.args)
    text = text.strip().partition("\n")[0]
    # asyncio goes on with a callback's arguments, or a task's result.
    return re.split(r"[(<]", text)[0].strip() if record.name == "asyncio" else text


def _frames(error: BaseException) -> list[str]:
    """The first cause comes first. An exception's own text can be anyone's, so only its type is given."""
    lines: list[str] = []
    for _ in range(_CAUSES):
        frames = list(traceback.walk_tb(error.__traceback__))[-_FRAMES:]
        places = [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in frames]
        number = f" (errno {error.errno})" if isinstance(error, OSError) and isinstance(error.errno, int) else ""
        lines[:0] = [*places, type(error).__name__ + number]
        first = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        if (cause := first or error.__cause__ or (None if error.__suppress_context__ else error.__context__)) is None:
            break
        error = cause
    return lines


def _as_text(fields: dict[str, Any], at: float) -> str:
    del fields["time"], fields["logger"]
    frames = fields.pop("traceback", [])
    words = [time.strftime("%H:%M:%S", time.localtime(at)), f"{fields.pop('level'):7}", fields.pop("message")]
    for name, value in fields.items():
        plain = re.fullmatch(r'[^\s"]+', str(value))
        words.append(f"{name}={value if plain else json.dumps(value, ensure_ascii=False)}")
    return printable(well_formed("\n    ".join([" ".join(words).replace("\n", " "), *frames])))
