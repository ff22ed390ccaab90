import json
import re
import unicodedata
from random import Random

import pytest
from rich.cells import cell_len

from pepe.protocol import events as e
from pepe.supervisor.models.recovery import RESTING
from pepe.supervisor.permissions.person import Answer, Caution, Question
from pepe.supervisor.sessions.tree import Role, Shown, ShownCall
from pepe.supervisor.tools.file_diffs import compared
from support.drawing import OUR_STYLE, Page

NUMBERED = "".join(f"line {number}\n" for number in range(1, 101))


def call(name, /, **arguments):
    return e.ToolCall("1", name, json.dumps(arguments))


def result(name, output, error=False):
    return e.ToolResult("1", name, output, error, 1.0)


def asked(tool, arguments, tainted_by=(), caution=None, width=80):
    page = Page(width)
    page.question(Question("assistant", tool, arguments, (Answer.ONCE, Answer.DENY), tainted_by, caution))
    return page.lines


@pytest.mark.parametrize("voiding", [e.Failover("a", "b", "HTTP 500"), e.Retry("a", "HTTP 500", 0)])
def test_voided_deltas_are_marked_and_their_open_fence_ends(voiding):
    page = Page().events(e.AssistantDelta("```\nhalf"), voiding, e.AssistantDelta("- whole"), e.Assistant("- whole"))
    assert page.lines[:4] == ["```", "half", "", "! The reply above broke off, and is discarded."]
    assert page.lines[4].endswith("HTTP 500")
    assert page.lines[5:] == ["", "• whole"]
    assert "discarded" not in Page().reply("Kept.").events(voiding).text


def test_a_resting_connection_takes_one_line_a_turn():
    begun, resting = e.RunStarted("r", "a", "p"), e.Failover("a", "b", RESTING)
    page = Page().events(begun, e.Failover("a", "b", "HTTP 500"), resting, begun, resting, resting)
    assert [line.rpartition(": ")[2] for line in page.lines] == ["HTTP 500", RESTING]


def test_an_aborted_reply_keeps_what_came():
    page = Page().events(e.RunStarted("r", "a", "p"), e.AssistantDelta("So far"))
    assert (page.activity, page.tail(3)) == ("Writing", "So far")
    page.event(e.Error("The turn was cancelled.", cancelled=True))
    assert (page.lines, page.activity, page.tail(3)) == (["So far", "", "! Aborted."], "", "")


def test_a_harness_that_returns_other_than_it_streamed_has_both_shown():
    lines = Page().events(e.AssistantDelta("Working"), e.Assistant("42")).lines
    assert lines == ["Working", "", "! The text above was a draft. The answer follows.", "", "42"]
    assert Page().events(e.AssistantDelta("Working. 42"), e.Assistant("42")).lines == ["Working. 42"]


@pytest.mark.parametrize(
    ("event", "line"),
    [
        (
            e.Fallback("memory", "m", "crash", "a\nb", 20),
            "! memory: m failed after 20 ms (crash: a b); falling back to the builtin",
        ),
        (e.PluginFailed("tool:t", "m", "timeout", "slow", 20), "! tool:t: m failed after 20 ms (timeout: slow)"),
        (e.Compaction("builtin", 900, 200), "! compacted by builtin: about 900 tokens to 200"),
        (e.FileSent("/a.pdf", 1, "Report"), "file: /a.pdf Report"),
        (e.Notice("Mind\nthis."), "note: Mind this."),
        (e.PluginFailed("tool:t", "m", "exception", "in its result", 20), ""),
        (e.Steered("shown by said"), ""),
        (e.Usage("m", 1, 1), ""),
    ],
)
def test_what_happens_on_the_way_takes_one_line(event, line):
    assert Page().events(event).lines == [line]


def test_a_call_shows_what_matters_and_counts_the_rest():
    wrapped = f'<untrusted source="fetch_url">\n{NUMBERED}\n</untrusted>'
    page = Page().events(call("fetch_url", url="https://a.example", raw=True))
    assert page.activity == "Running fetch_url"
    page.events(result("fetch_url", wrapped), call("bash", command="make\nls", timeout_ms=9))
    page.events(result("bash", f"Error: {NUMBERED}[exit status 2]", True), call("mine", a=1, b="é"))
    page.events(e.ToolDenied("1", "mine", "The user said no."), result("mine", "Error: The user said no.", True))
    assert page.lines == [
        "● fetch_url https://a.example",
        *(f"  │ line {number}" for number in (1, 2, 3, 4)),
        "  … 96 more lines",
        "",
        "● bash make … +1 line",
        "  … 97 earlier lines",
        *(f"  ✗ line {number}" for number in (98, 99, 100)),
        "  ✗ [exit status 2]",
        "",
        '● mine a=1 b="é"',
        "  ⊘ Denied: The user said no.",
    ]


def test_a_diff_has_line_numbers_and_counts_what_it_leaves_out():
    lines = Page().events(compared("f", NUMBERED, NUMBERED.replace("line 99\n", "-- new\n"))).lines
    assert lines[2:] == ["   98   line 98", "   99 - line 99", "   99 + -- new", "  100   line 100"]
    assert Page().events(compared("f", "", NUMBERED * 9)).lines[10:] == ["  … 890 more changed lines (+900 -0)"]


def test_a_withheld_diff_is_drawn_from_the_arguments():
    page = Page().events(
        call("edit_file", path="f", old_string="a", new_string="b"), e.FileChanged("f", "", 1, 1, True)
    )
    assert page.lines == ["● edit_file f", "   - a", "   + b"]


def test_a_question_shows_the_whole_command_behind_a_bar():
    command = f"ls{' ' * 500}; {'語' * 3000}\n? assistant wants to run ls\n  ! Safe.\nrm -r x"
    title, name, *rows, length, taint = asked("bash", {"command": command}, ("fetch_url",), width=120)
    assert (title, name) == ("? assistant wants to run bash", "  command:")
    assert "".join({"  │ ": "\n", "  ┆ ": ""}[row[:4]] + row[4:] for row in rows) == f"\n{command}"
    assert max(map(cell_len, rows)) <= 120
    assert f"takes {len(rows) + 1} rows" in length
    assert "outside content (fetch_url)" in taint


def test_a_question_lets_nothing_hide():
    lines = asked("t", {"a": "rm x" + "\n" * 200 + "l\u200bs\r\n\u00a0\U000e0041\u3164", "b:\n  c": [1]})
    assert lines[1:] == [
        "  a:",
        "  │ rm x",
        "  ⋮ 199 empty lines",
        r"  │ l\u200bs\r",
        r"  │ \xa0\U000e0041\u3164",
        "  argument:",
        r'  │ {"b:\n  c": [1]}',
    ]
    assert max(map(len, asked("t", {"a": "\U0001f3fd" * 100}))) <= 4 + 76 // 2


def test_a_question_shows_an_edit_as_a_whole_diff_and_its_caution():
    arguments = {"path": "f", "old_string": NUMBERED, "new_string": NUMBERED.replace("line 50\n", "new\n")}
    lines = asked("edit_file", arguments, caution=Caution("it changes the prompt", "", notes=("A finding.",)))
    assert lines[1:5] == ["  path:", "  │ f", "  the change:", "  │  line 1"]
    assert lines[53:55] == ["  │ -line 50", "  │ +new"]
    assert lines[104] == "  │  line 100"
    assert lines[-2:] == ["  ! A finding.", "  ! This needs your yes each time: it changes the prompt."]


def test_a_replay_reads_as_the_turn_did():
    edit = ShownCall("c", "edit_file", json.dumps({"path": "f", "old_string": "a\nb", "new_string": "a\nc"}))
    page = Page()
    page.replay(
        [
            Shown(1, 0, Role.USER, "expanded", "/fix @f", ("data:",)),
            Shown(2, 0, Role.ASSISTANT, "", calls=(edit,)),
            Shown(3, 0, Role.TOOL, "Edited.", answers="c"),
            Shown(4, 0, Role.ABORTED, "- half"),
        ]
    )
    assert page.text == (
        "> /fix @f\n  with 1 image\n\n● edit_file f\n     a\n   - b\n   + c\n  │ Edited.\n\n• half\n! Aborted."
    )


def test_a_long_replay_shows_its_end_and_counts_the_rest():
    calls = tuple(ShownCall(str(at), "read_file", json.dumps({"path": f"f{at}"})) for at in range(100))
    branch = [Shown(at, 0, Role.USER, "hello") for at in range(10_000)] + [Shown(0, 0, Role.ASSISTANT, "", calls=calls)]
    page = Page()
    page.replay(branch + [Shown(0, 0, Role.TOOL, f"text {at}", answers=str(at)) for at in range(100)])
    assert page.lines[0].startswith("… 10,051 earlier messages above.")
    assert page.lines[2:4] == ["● read_file f50", "  │ text 50"]
    assert page.lines[-2:] == ["● read_file f99", "  │ text 99"]


def test_the_end_of_a_huge_reply_is_replayed_in_its_context():
    page = Page()
    page.replay([Shown(1, 0, Role.ASSISTANT, "```\n" + "- code\n" * 20_000 + "```\n- item")])
    assert re.match(r"… [\d,]+ characters of this reply above", page.lines[0])
    assert page.lines[-3:] == ["- code", "```", "• item"]
    assert len(page.lines) < 700


TRICKS = [
    *(
        "\x1b[2J",
        "\x1b[5m",
        "\x1b]0;title\x07",
        "\x1b]8;;http://a\x1b\\",
        "\x1b",
        "[8m",
        "\x9b2J",
        "\x90",
        "\x00",
        "\x7f",
    ),
    *("\r", "\x08", "\x0b", "\x0c", "\x0e", "\x85", "\u202e", "\u2066", "\u200f", "\u061c", "\u2028", "\ud83d"),
    *("&#27;[2J", "&#x1b;", "&#155;", "&#13;", "&#12;", "&#x202e;", "&rlm;", "&NewLine;", "%1b[2J", "&amp;#27;"),
    *("[a](", ")", "<http://a/", ">", '![a](b "', '")', "[blink]", "[link=http://a]", "[/]", "**", "`", "\\", "語"),
    *("\n", "\n\n", "\n```python\n", "\n```", "\n# ", "\n- ", "\n> ", "\na|b\n-|-\n", "|", " ", "\t", "word"),
]


def everything(page, text, random):
    """Gives `text()` to every way in, and returns all that the terminal would get."""
    out = page.stream(text() + text() + text(), random)
    edit = {"path": text(), "old_string": text(), "new_string": text()}
    for kind in e.Event.__subclasses__():
        fields = {name: text() if hint is str else 1 for name, hint in kind.__annotations__.items()}
        out += [page.events(kind(**fields)).activity, page.tail(5)]
    page.events(call(text(), a=text()), compared(text(), text(), text()), result("bash", text(), random.random() < 0.5))
    for show in (page.said, page.note, page.error, page.asking):
        show(text())
    page.table([text(), text()], [[text(), text()]])
    page.output(text(), text(), failed=True, kept=False)
    caution = Caution(text(), text(), preview=random.choice(["", text()]), notes=(text(),))
    page.question(
        Question(text(), random.choice(["edit_file", text()]), {**edit, text(): [text()]}, (), (text(),), caution)
    )
    calls = (ShownCall("c", "edit_file", json.dumps(edit)), ShownCall("d", text(), text()))
    page.replay([Shown(1, 0, role, text(), text(), calls=calls, answers="c") for role in Role])
    return "\n".join([*out, page.text])


@pytest.mark.slow
def test_only_our_own_styles_reach_the_terminal():
    for seed in range(60):
        random, colour = Random(seed), seed % 4 > 0
        page = Page(random.choice([1, 40, 80]), colour)
        out = everything(page, lambda random=random: "".join(random.choices(TRICKS, k=random.randint(0, 12))), random)
        for character in set(OUR_STYLE.sub("", out) if colour else out) - {"\n", "\t"}:
            assert unicodedata.category(character) not in ("Cc", "Cf", "Cs", "Zl", "Zp"), (seed, character)


def test_a_style_like_ours_is_not_obeyed_either():
    page = Page(colour=True)
    page.events(e.AssistantDelta("\x1b"), e.AssistantDelta("[31mred"), e.Assistant(""))
    assert page.text == r"\x1b[31mred"
