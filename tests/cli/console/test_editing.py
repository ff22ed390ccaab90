"""The console's parts that need no terminal: key parsing, history, menus and rows."""

import asyncio
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prompt_toolkit.keys import Keys
from prompt_toolkit.utils import get_cwidth

from pepe.cli.console import history, rows
from pepe.cli.console.completion import paths
from pepe.cli.console.editor import Editor
from pepe.cli.console.keyboard import ALT_ENTER, ALT_UP, ESCAPE, KeyParser
from pepe.cli.console.menu import Menu, Prompt
from pepe.cli.console.screen import Status

SEQUENCES = {
    "é": ["é"],
    "\r": [Keys.Enter],
    "\x1b\r": [ALT_ENTER],
    "\x1b[13;3u": [ALT_ENTER],
    "\x1b[27;3;13~": [ALT_ENTER],
    "\x1b[13;2u": [Keys.ControlJ],
    "\x1b[27;2;13~": [Keys.ControlJ],
    "\x1b[99;5u": [Keys.ControlC],
    "\x1b[27u": [ESCAPE],
    "\x1b[1;3A": [ALT_UP],
    "\x1b\x1b[A": [ALT_UP],
    "\x1bOA": [Keys.Up],
    "\x1bb": [Keys.Escape, "b"],
    "\x1b[21;2~": [],
    "\x1b[I": [],
    "\u202e": [],
    "\x1b[200~a\r\n\x1b\x03b\x1b[201~": ["a\n\\x1b\\x03b"],
}


def parsed(*pieces):
    parser = KeyParser()
    presses = [*(press for piece in pieces for press in parser.feed(piece)), *parser.flush()]
    return [press.data or press.key for press in presses]


def text_of(row):
    return "".join(text for _, text in row)


@given(st.lists(st.sampled_from(list(SEQUENCES))), st.integers(1, 40))
def test_keys_read_the_same_however_they_are_cut(sequences, size):
    text = "".join(sequences)
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    assert parsed(*pieces) == [key for sequence in sequences for key in SEQUENCES[sequence]]


def test_escape_counts_only_once_nothing_follows_and_a_slow_paste_stays_a_paste():
    parser = KeyParser()
    assert parser.feed("\x1b") == []
    assert [press.key for press in parser.flush()] == [ESCAPE]
    presses = [press for piece in ("\x1b[20", "0~1\r\x1b", "[201~") for press in parser.feed(piece) + parser.flush()]
    assert [(press.key, press.data) for press in presses] == [(Keys.BracketedPaste, "1\n")]


@pytest.mark.anyio
async def test_the_history_is_bounded_and_outlives_damage(home):
    home.make(home.history.parent)
    home.history.write_bytes(b'"cut\n\xff\n[1]\n"first \\u001b"\n')
    kept = history.KeptHistory(home, pytest.fail)
    await kept.open()
    assert list(kept.load_history_strings()) == ["first \\x1b"]
    for number in range(150):
        kept.remember(f"{number}".ljust(history.ENTRY_CHARACTERS))
    kept.remember("x" * (history.ENTRY_CHARACTERS + 1))
    await kept.close()
    assert home.history.stat().st_size <= history.FILE_BYTES
    assert home.history.stat().st_mode & 0o777 == 0o600
    await kept.open()
    assert [int(text) for text in kept.load_history_strings()][:50] == list(range(149, 99, -1))


@pytest.mark.anyio
async def test_a_history_that_cannot_be_written_warns_once(home):
    home.make(home.history)
    warnings = []
    kept = history.KeptHistory(home, warnings.append)
    await kept.open()
    kept.remember("one")
    kept.remember("two")
    await kept.close()
    assert len(warnings) == 1
    assert "history.jsonl" in warnings[0]


@pytest.mark.anyio
async def test_a_returned_paste_is_a_mark_again_and_is_sent_whole(home):
    kept = history.KeptHistory(home, pytest.fail)
    editor, long = Editor(kept), "line\n" * 5000
    editor.paste(long)
    editor.buffer.insert_text("why?")
    editor.offer(editor.take())
    assert editor.buffer.text == "[paste 1: 5,000 lines]why?"
    editor.offer("x" * 50_000)
    assert len(editor.buffer.text) < 100
    assert editor.take() == "x" * 50_000 + "\n\n" + long + "why?"
    await kept.close()


def test_paths_are_ranked_and_hidden_ones_need_their_dot(tmp_path):
    for name in ("a plan.md", "Plan.md", ".plan", "plan\x1b", "other"):
        (tmp_path / name).touch()
    (tmp_path / "plans").mkdir()
    assert [option.text for option in paths(tmp_path, "pl")] == ["@Plan.md ", "@plans/", '@"a plan.md" ']
    assert [option.text for option in paths(tmp_path, "plans/../.p")] == ["@plans/../.plan "]
    assert paths(tmp_path, "missing/") == []


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("keys", "picked"),
    [
        ("", 2500),
        ("42", 41),
        ("ROW 4321 row", 4321),
        ([Keys.End, Keys.PageUp, Keys.Up], 4988),
        (["z", Keys.Enter, Keys.Backspace, Keys.Down], 1),
        ([ESCAPE], None),
    ],
)
async def test_a_list_of_thousands_is_picked_from_by_number_words_or_arrows(keys, picked):
    menu = Menu("Pick", [f"row {number}" for number in range(5000)], 2500, "cancel")
    for key in (*keys, Keys.Enter):
        assert len(rows.menu(menu, 80, 10)) <= 10
        menu.press(key)
    assert menu.answer.result() == picked


@pytest.mark.anyio
@pytest.mark.parametrize("key", [Keys.Enter, Keys.BracketedPaste, "1", "y", " "])
async def test_beside_a_draft_no_single_key_answers_a_prompt(monkeypatch, key):
    monkeypatch.setattr("pepe.cli.console.menu.WRITING_REST_SECONDS", 0)
    ready = asyncio.Event()
    prompt = Prompt("Allow?", ["Allow", "Deny"], "deny", lambda: True, ready.set)
    prompt.drawn()
    await ready.wait()
    prompt.press(key)
    assert not prompt.answer.done()


@pytest.mark.anyio
async def test_a_prompts_choices_are_shown_whole():
    choice = "Keep 漢字 " * 20 + "x" * 70 + " and delete the rest"
    shown = [text_of(row) for row in rows.menu(Prompt("Pick", [choice, "No"], "skip", bool, print), 40, 16)]
    assert max(map(get_cwidth, shown)) <= 40
    assert choice.replace(" ", "") in "".join(shown).replace(" ", "")


@pytest.mark.parametrize("model", ["main", "a-provider/模型-with-a-very-long-name-\x1b[2J" * 2])
def test_the_status_line_fits_every_width_and_keeps_what_matters(model):
    status = Status("sales/assistant", "0a1b2c3d", model, 64_000, 128_000, "0.0123 USD", "docker")
    for width in range(1, 200):
        line = text_of(rows.status(status, width))
        assert get_cwidth(line) <= width
        assert line.isprintable()
        assert width < 40 or re.search(f"{model[:4]}.*50%.*0.0123 USD.*docker", line)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("draft", "pause", "after", "outcome"),
    [
        (False, 0, [], 1),
        (False, 0, [Keys.Enter], 1),
        (False, 9, ["."], "2"),
        (True, 9, [Keys.Enter], 1),
        (True, 9, [], None),
        (True, 9, [Keys.Tab], "2"),
        (True, 0, [Keys.Enter], None),
        (True, 0, [Keys.Enter, "x"], "2"),
        (True, 0, [Keys.Enter, Keys.Enter], 1),
    ],
)
async def test_what_follows_a_digit_before_the_rest_decides_what_it_was(monkeypatch, draft, pause, after, outcome):
    """The outcome is the answer, or the text that goes to the draft."""
    monkeypatch.setattr("pepe.cli.console.menu.WRITING_REST_SECONDS", 0.001)
    rested = asyncio.Event()
    prompt = Prompt("Allow?", ["Allow", "Deny"], "deny", lambda: draft, rested.set)
    prompt.typing(pause)
    assert not prompt.takes("2"), "nobody has seen the menu"
    prompt.drawn()
    for key in ["2", *after]:
        prompt.typing(pause)
        assert prompt.takes(key)
        text = prompt.press(key)
    if not after:
        prompt.drawn()
        await rested.wait()
    assert (prompt.answer.result() if prompt.answer.done() else text) == outcome
