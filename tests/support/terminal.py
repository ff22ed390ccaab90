"""The installed command in a real pseudo-terminal, read through a terminal emulator."""

import fcntl
import os
import pty
import re
import select
import termios
import time

import pyte
import pytest

ENTER, ALT_ENTER, ESCAPE, TAB, BACKSPACE = "\r", "\x1b\r", "\x1b", "\t", "\x7f"
UP, DOWN, ALT_UP = "\x1b[A", "\x1b[B", "\x1b[1;3A"
# The last line of a menu says this once the menu takes keys.
MENU_READY = "Esc to "


def ctrl(letter):
    return chr(ord(letter.upper()) - 64)


class _Emulator(pyte.Screen):
    """Keeps what scrolls off the top, at a fraction of the cost of pyte's HistoryScreen."""

    def __init__(self, columns, rows):
        self.scrollback = []
        super().__init__(columns, rows)

    def row(self, at):
        line = self.buffer[at]
        return "".join(line[column].data for column in range(min(self.columns, max(line, default=-1) + 1))).rstrip()

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
        super().index()

    def select_graphic_rendition(self, *attributes, private=False):
        super().select_graphic_rendition(*attributes)


class Terminal:
    """Output is read only while a test waits, so between two waits nothing changes."""

    def __init__(self, pepe, arguments, columns, rows, env):
        self.raw = b""
        self.emulator = _Emulator(columns, rows)
        self._stream = pyte.ByteStream(self.emulator)
        self._ours, self._theirs = pty.openpty()
        os.set_blocking(self._ours, False)
        termios.tcsetwinsize(self._ours, (rows, columns))
        self._modes = termios.tcgetattr(self._theirs)
        self.process = pepe.start(
            *arguments,
            env={"TERM": "xterm-256color", "NO_COLOR": "", "LC_ALL": "C.UTF-8", **(env or {})},
            stdin=self._theirs,
            stdout=self._theirs,
            stderr=self._theirs,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    @property
    def screen(self):
        """What is in view."""
        return "\n".join(map(self.emulator.row, range(self.emulator.lines))).rstrip()

    @property
    def text(self):
        """The scrollback and what is in view."""
        return "\n".join([*self.emulator.scrollback, self.screen])

    @property
    def editor(self):
        """The text in the console's editor, with a line for each row. None while no editor is shown."""
        found = re.findall(r"^─+\n(?:> ?|$)((?:.*\n)*?)─+$", self.screen, re.MULTILINE)
        return found[-1].removesuffix("\n").replace("\n  ", "\n") if found else None

    @property
    def restored(self):
        """Whether the terminal is as the command found it."""
        bracketed_paste = 2004 << 5
        return (
            termios.tcgetattr(self._theirs) == self._modes
            and not self.emulator.cursor.hidden
            and pyte.modes.DECAWM in self.emulator.mode
            and bracketed_paste not in self.emulator.mode
        )

    def press(self, *keys):
        data = memoryview("".join(keys).encode())
        while data:
            readable, writable, _ = select.select([self._ours], [self._ours], [])
            if readable:
                self._read(0)
            if writable:
                data = data[os.write(self._ours, data[:4096]) :]

    def paste(self, text):
        self.press("\x1b[200~", text, "\x1b[201~")

    def enter(self, text):
        """Type a line into the editor once there is one, and press Enter."""
        self.until(lambda: self.editor is not None)
        self.press(text, ENTER)

    def answer(self, *keys):
        """Press keys at a menu once it takes them, and wait for it to go."""
        self.until(lambda: MENU_READY in self.screen.rpartition("\n")[2])
        shown = self.screen
        self.press(*keys)
        self.until(lambda: self.screen != shown)

    def resize(self, columns, rows):
        self.emulator.resize(rows, columns)
        termios.tcsetwinsize(self._ours, (rows, columns))

    def until(self, condition, seconds=30):
        """The limit only turns a hang into a failure."""
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, f"the state never came. The terminal shows:\n{self.text[-4000:]}"
            self._read(0.02)
        return found

    def shows(self, text, times=1):
        self.until(lambda: self.text.count(text) >= times)

    def holds(self, text):
        """Wait until the editor holds just this."""
        self.until(lambda: self.editor == text)

    def ended(self):
        """The exit status, once all output has been read."""
        self.until(lambda: self.process.poll() is not None)
        self._read(0)
        return self.process.returncode

    def close(self):
        """As when the window is closed."""
        if self._ours is not None:
            os.close(self._ours)
            os.close(self._theirs)
            self._ours = None

    def _read(self, seconds):
        while select.select([self._ours], [], [], seconds)[0]:
            data = os.read(self._ours, 65_536)
            self.raw += data
            self._stream.feed(data)
            seconds = 0


@pytest.fixture
def terminal(pepe):
    """`terminal("chat", ...)` starts the command with a terminal of its own, which is its controlling one."""
    started = []

    def terminal(*arguments, columns=80, rows=24, env=None):
        started.append(Terminal(pepe, arguments, columns, rows, env))
        return started[-1]

    yield terminal
    for one in started:
        one.close()


@pytest.fixture
def live_chat(terminal):
    """Starts `pepe chat`, and waits for its editor."""

    def live_chat(*arguments, **options):
        console = terminal("chat", *arguments, **options)
        console.holds("")
        return console

    return live_chat
