"""Settling whether the working folder's .pepe/ loads. This blocks, so it comes before the event loop."""

import json
import os
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pepe.cli import terminal
from pepe.protocol.errors import ConfigError, UsageError
from pepe.protocol.folders import OWN
from pepe.protocol.text import one_line
from pepe.protocol.wording import first_few
from pepe.sandbox.folder import quoted
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.trust import decisions, settings
from pepe.supervisor.trust.contents import PARTS, SETTINGS, Contents, read

_CHOICES = """\
Its plugins run confined, with no grants, and its settings cannot loosen the gate or the sandbox.
Its instructions and skills do steer the agent.
  1. Trust this folder, and those inside it
  2. Trust it this time only
  3. No, and do not ask again"""
_NAMED = 12


def settle(file: ConfigFile, folder: Path, flag: bool | None) -> Contents | None:
    """What is to load, if anything. `flag` is --trust or --no-trust."""
    present = any(os.path.lexists(folder / OWN / part) for part in PARTS)
    if flag is False or not present or decisions.is_homes(file.home, folder):
        return None
    if flag:
        return read(folder)
    if decision := decisions.decision_for(file.home, folder):
        return read(folder) if decision.trusted else None
    with _keyboard() as keyboard:
        if keyboard is None:
            terminal.say(f"note: This folder's {OWN}/ is skipped until you trust it: `pepe trust add`, or --trust.")
            return None
        try:
            contents = read(folder)
        except UsageError as error:  # a stranger's folder must not stop the command
            terminal.warn(str(error))
            return None
        return contents if (contents.files or contents.skipped) and _agrees(file, folder, contents, keyboard) else None


def _agrees(file: ConfigFile, folder: Path, contents: Contents, keyboard: int) -> bool:
    # What was typed before the question appeared is no answer to it.
    termios.tcflush(keyboard, termios.TCIFLUSH)
    lines = [f"  | {line}" for line in _described(contents)]
    terminal.say("\n".join([f"The folder {quoted(str(folder))} has a {OWN}/ that would load:", *lines, _CHOICES]))
    if (answer := _answer(keyboard)) in ("1", "3"):
        try:
            decisions.decide(file, folder, answer == "1")
        except (ConfigError, UsageError, OSError) as error:
            terminal.warn(f"Your answer holds this time only. {error}")
        else:
            terminal.say("Remembered. `pepe trust remove` undoes it.")
    return answer in ("1", "2")


def _answer(keyboard: int) -> str | None:
    while True:
        terminal.write(sys.stderr, "Choose 1-3: ")
        line = b""
        with suppress(OSError):
            line = os.read(keyboard, 4096)
        if not line:
            terminal.say("")
            return None
        if (typed := line.decode(errors="replace").strip()) in ("1", "2", "3"):
            return typed


def _described(contents: Contents) -> Iterator[str]:
    if SETTINGS in contents.files:
        try:
            wanted = settings.parse(contents.files[SETTINGS].data, Path(SETTINGS))
        except ConfigError as error:
            yield one_line(str(error), 300)
        else:
            known = wanted.model_fields_set & settings.FolderSettings.model_fields.keys() - {"version"}
            for key, value in wanted.model_dump(include=known, exclude_unset=True).items():
                yield f"setting {key}: {one_line(json.dumps(value, ensure_ascii=False), 160)}"
    for part, names in (
        ("skills", contents.names("skills", ".md")),
        ("prompts", contents.names("prompts", ".md")),
        ("plugins", list(contents.plugins())),
    ):
        if names:
            yield f"{part}: {_some(names)}"
    yield from contents.skipped[:3]


def _some(names: Sequence[str]) -> str:
    return first_few([one_line(name, 64) for name in names], _NAMED)


@contextmanager
def _keyboard() -> Iterator[int | None]:
    """Where someone who sees the question can type, also when the prompt came through a pipe."""
    descriptor = None
    if os.isatty(2):
        with suppress(OSError):
            descriptor = os.dup(0) if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY)
    try:
        yield None if descriptor is None or _in_background(descriptor) else descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _in_background(keyboard: int) -> bool:
    """As after `&`, or under `timeout`. To touch the keyboard from there would stop the process."""
    try:
        return os.tcgetpgrp(keyboard) != os.getpgrp()
    except OSError:  # not the controlling terminal, so no job control applies
        return False
