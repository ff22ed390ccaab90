"""What each key does. The rest of the editing keys are prompt-toolkit's, which are those of readline."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from prompt_toolkit.filters import Condition, Filter, has_selection, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.search import stop_search

from pepe.cli.console.keyboard import ALT_ENTER, ALT_UP, ESCAPE
from pepe.cli.console.menu import Prompt

if TYPE_CHECKING:
    from pepe.cli.console.live import LiveConsole

# What a shell reports for a command that Ctrl-C ended.
INTERRUPTED = 130


def bindings(console: "LiveConsole") -> KeyBindings:
    keys, act = KeyBindings(), _Actions(console)
    editor, completions = console.editor, console.completions
    choosing = Condition(lambda: console.choosing)
    editing = ~choosing & ~is_searching
    completing = editing & Condition(lambda: bool(completions.options))
    empty = Condition(lambda: not editor.buffer.text)
    # Of two rows that fit a key, the later one counts.
    table: list[tuple[Keys, Filter, Callable[[KeyPressEvent], object]]] = [
        (Keys.Any, editing & ~has_selection, act.type),
        (Keys.Backspace, editing & ~has_selection, act.backspace),
        (Keys.Enter, editing, act.enter),
        (ALT_ENTER, editing, lambda _: act.send(follow_up=True)),
        (ALT_UP, editing, lambda _: console.chat.dequeue()),
        (ESCAPE, editing, lambda _: console.chat.abort()),
        (Keys.ControlJ, editing, lambda _: editor.buffer.insert_text("\n")),
        (Keys.BracketedPaste, editing, lambda event: editor.paste(event.data)),
        (Keys.Tab, editing, lambda _: completions.take()),
        (Keys.ControlC, editing, lambda _: act.interrupt()),
        (Keys.ControlD, editing & empty, lambda _: console.leave()),
        (Keys.ControlZ, ~choosing, lambda event: event.app.suspend_to_background()),
        (ESCAPE, completing, lambda _: completions.close()),
        (Keys.Up, completing, lambda _: completions.move(-1)),
        (Keys.BackTab, completing, lambda _: completions.move(-1)),
        (Keys.Down, completing, lambda _: completions.move(1)),
        (ESCAPE, is_searching, lambda _: stop_search()),
    ]
    for key, when, action in table:
        keys.add(key, filter=when, save_before=lambda event: not event.is_repeat)(_handler(action))
    keys.add(Keys.Any, filter=choosing, eager=True)(act.choose)
    for digit in "123456789":
        keys.add(digit, filter=Condition(partial(act.menu_takes, digit)) & ~is_searching, eager=True)(act.choose)
    # Many end a digit with Enter, which must not send what the answer has put in the editor.
    keys.add(Keys.Enter, filter=Condition(lambda: console.after_digit), eager=True)(lambda _: None)
    return keys


def _handler(action: Callable[[KeyPressEvent], object]) -> Callable[[KeyPressEvent], None]:
    def handle(event: KeyPressEvent) -> None:
        action(event)

    return handle


class _Actions:
    def __init__(self, console: "LiveConsole") -> None:
        self._console = console
        self._buffer = console.editor.buffer

    def type(self, event: KeyPressEvent) -> None:
        if event.data:
            self._buffer.insert_text(event.data)
            self._console.completions.refresh()

    def backspace(self, event: KeyPressEvent) -> None:
        self._console.editor.backspace()
        self._console.completions.refresh()

    def enter(self, event: KeyPressEvent) -> None:
        if self._console.completions.index is not None:
            self._console.completions.take()
        elif self._buffer.document.text_before_cursor.endswith("\\"):
            self._buffer.delete_before_cursor()
            self._buffer.insert_text("\n")
        else:
            self.send(follow_up=False)

    def send(self, *, follow_up: bool) -> None:
        self._console.completions.close()
        if (text := self._console.editor.take()).strip():
            self._console.chat.enter(text, follow_up=follow_up)

    def interrupt(self) -> None:
        if self._console.chat.busy:
            self._console.chat.abort()
        elif self._buffer.text:
            self._buffer.text = ""
        else:
            self._console.leave(INTERRUPTED)

    def menu_takes(self, key: str) -> bool:
        return bool(self._console.menu and self._console.menu.takes(key))

    def choose(self, event: KeyPressEvent) -> None:
        menu, press = self._console.menu, event.key_sequence[0]
        assert menu
        if press.key == Keys.ControlZ:
            event.app.suspend_to_background()
        elif press.key == Keys.ControlC and isinstance(menu, Prompt):
            self._console.chat.abort()
        elif press.key in (Keys.ControlC, Keys.ControlD) and not isinstance(menu, Prompt):
            menu.close(None)
        elif (text := menu.press(press.key)) is not None:
            self._buffer.insert_text(text)
            if press.key == Keys.BracketedPaste:
                self._console.editor.paste(press.data)
            else:
                event.key_processor.feed(press, first=True)
        else:
            self._console.digit_answered = menu.answer.done() and press.data.isdigit()
