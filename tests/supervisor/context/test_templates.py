import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.protocol.errors import UsageError
from pepe.supervisor.context.arguments import fill
from pepe.supervisor.context.templates import TEMPLATE_BYTES, Template, expand_call, find_templates


@pytest.mark.parametrize(
    ("body", "arguments", "expected"),
    [
        ("$3|$2|$1|$4", 'a "b c" d', "d|b c|a|"),
        ("$@", "a 'b c' d", "a b c d"),
        ("$ARGUMENTS", ' a "b c" ', 'a "b c"'),
        ("$1|${@:2}|${@:2:1}|${@:9}|${@:0:1}|${@:1:0}", 'a "b c" d', "a|b c d|b c||a|"),
        ("$1|$2|$3", "it's the users' ", "it's|the|users'"),
        ("$1|$2", "'tis Bob's", "'tis|Bob's"),
        ("$1|$2", "'it's fine' “a b”", "it's fine|a b"),
        ("$1|$2", '"open ended', '"open|ended'),
        ("$1|$2", '"" b', "|b"),
        ("$1|$2", r'@"a b.txt" @c\ d', r'@"a b.txt"|@c\ d'),
        ("$@", 'def f():\n    print("x")', 'def f():\n    print("x")'),
        ("$1 $2", r"$2 \1$@$ARGUMENTS", r"$2 \1$@$ARGUMENTS"),
        (r"\$1 $100 $HOME $ARGUMENTS_X $1", "a", "$1 $100 $HOME $ARGUMENTS_X a"),
        ("Review.", 'the "big one"', 'Review.\n\nthe "big one"'),
        ("Review $1.", "a.py and be kind", "Review a.py.\n\nand be kind"),
        ('@$1 @"$1" @$2', "'a b' c", '@"a b" @"a b" @c'),
        ("Review $@.", "", "Review ."),
    ],
)
def test_arguments_take_their_places(body, arguments, expected):
    assert fill(body, arguments) == expected


@given(st.text("ab \n'\"“”@\\$1"))
def test_no_argument_is_lost(arguments):
    assert fill("T", arguments) == f"T\n\n{arguments.strip()}".strip()


def test_a_template_cannot_multiply_its_arguments_without_bound():
    with pytest.raises(UsageError, match="over 10,485,760 characters"):
        fill("$@" * 1000, "x" * 20_000)


@pytest.fixture
def prompts(home):
    return home.make(home.prompts)


@pytest.fixture
def theirs(tmp_path):
    (path := tmp_path / "repo" / ".pepe" / "prompts").mkdir(parents=True)
    return path


def test_the_folders_template_wins(home, prompts, theirs):
    (prompts / "review.md").write_text("mine")
    (prompts / "plan.md").write_text("---\ndescription: Plan: slowly\nargument-hint: [a] [b]\n---\nPlan $1")
    (prompts / "notes.txt").write_text("no template")
    (theirs / "review.md").write_text("theirs\nmore")
    assert find_templates(home, theirs) == {
        "plan": Template("plan", "Plan: slowly", "Plan $1"),
        "review": Template("review", "theirs", "theirs\nmore"),
    }
    assert find_templates(home, None)["review"].body == "mine"


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "utf-16-le", "latin-1"])
def test_a_template_reads_the_same_however_it_was_saved(home, prompts, codec):
    (prompts / "t.md").write_bytes("---\r\ndescription: Café\r\n---\r\nniño\r\n$1\r\n".encode(codec))
    assert find_templates(home, None) == {"t": Template("t", "Café", "niño\n$1")}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "special file"),
        (lambda path: path.symlink_to("../../../private.md"), "leads out"),
        (lambda path: path.write_bytes(b"\x7fELF\0\0\1\2\3"), "not text"),
        (lambda path: path.write_text("x" * (TEMPLATE_BYTES + 1)), "256 KiB"),
        (lambda path: path.write_text("---\ndescription: x\nbody"), "no closing ---"),
        (lambda path: path.write_text("---\ndescription: x\n---\n"), "no text"),
    ],
)
def test_a_broken_template_is_named_and_spoils_no_other(home, theirs, tmp_path, make, cause):
    (tmp_path / "private.md").write_text("secret")
    (theirs / "good.md").write_text("fine")
    make(theirs / "bad.md")
    notes = []
    assert list(find_templates(home, theirs, notes.append)) == ["good"]
    assert len(notes) == 1
    assert "bad.md" in notes[0]
    with pytest.raises(UsageError, match=cause):
        expand_call("/bad", home, theirs, notes.append)


def test_only_a_templates_name_is_a_call(home, prompts):
    (prompts / "t.md").write_text("<$@>")
    calls = ["/t", "/t a\nb", "/etc is full", "/t/x", "say /t"]
    assert [expand_call(line, home, None, pytest.fail) for line in calls] == ["<>", "<a\nb>", None, None, None]


def test_a_mistyped_name_is_noted(home, prompts):
    (prompts / "review.md").write_text("Review.")
    notes = []
    assert expand_call("/reviw a", home, None, notes.append) is None
    assert notes == ["There is no template 'reviw', so the prompt is sent as it is. Did you mean 'review'?"]
