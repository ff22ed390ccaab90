import itertools
import random
import re
import sys

import pytest

from pepe.supervisor.platforms.messages import Outgoing
from pepe.supervisor.platforms.styled import Span, Style, Styled, utf16_length

MARKS = ["*", "**", "_", "__", "~~", "`", "\n```\n", "\n", "\n\n", "\r\n", "\n> ", "\n- ", "\n# ", "\n    ", " ", " "]
MARKS += ["[", "]", "](", ")", "![", "<", ">", "\\", "|", "\n|-|-|\n", "🙂", "e\u0301", "\t", '"']


def read(text):
    return Styled.of(Outgoing(text, markdown=True))


def documents():
    chance = random.Random(8)
    for _ in range(300):
        yield "".join(chance.choice(MARKS) if chance.random() < 0.7 else f"Q{at}Z" for at in range(60))


def styles(styled):
    """Each visible character, with the styles that are over it."""
    runs = ((text, [span.style for span in over]) for text, over in styled.runs())
    return [(character, over) for text, over in runs for character in text if not character.isspace()]


def assert_nested(styled):
    assert all(0 <= span.start < span.end <= len(styled.text) for span in styled.spans)
    for one, later in itertools.combinations(styled.spans, 2):
        assert one.end <= later.start or (one.start <= later.start and later.end <= one.end), styled
        assert one.end <= later.start or one.style != later.style, styled


@pytest.mark.parametrize(
    ("source", "text", "spans"),
    [
        ("**a _b_** ~~c~~ `d`", "a b c d", [("bold", "a b"), ("italic", "b"), ("strike", "c"), ("code", "d")]),
        ("# A **b**", "A b", [("bold", "A b")]),
        ("- a\n  - b\n\n7. c", "• a\n  • b\n\n7. c", []),
        ('[a](https://b.example "c") ![d](e)', 'a (https://b.example) "c" d (e)', []),
        ("<https://a.example/%2F%0A%41> <a@b.example>", "https://a.example/%2F%0A%41 a@b.example", []),
        ("[a]: https://b.example\n<b>c</b>", "[a]: https://b.example\n<b>c</b>", []),
        ("2*3*4, x**2 + y**2, __init__.py", "2*3*4, x**2 + y**2, __init__.py", []),
        ("这是**重点**。", "这是重点。", [("bold", "重点")]),
        ("So:\n|a|\n|-|\n|*b*|c|\nEnd", "So:\n\n|a|\n|-|\n|*b*|c|\n\nEnd", [("block", "|a|\n|-|\n|*b*|c|")]),
        ("> |a|\n> |-|", "|a|\n|-|", [("quote", "|a|\n|-|"), ("block", "|a|\n|-|")]),
        ("```\n```", "```\n```", []),
        (">" * 50 + " deep", ">" * 50 + " deep", []),
    ],
)
def test_what_markdown_comes_to(source, text, spans):
    styled = read(source)
    assert (styled.text, [(span.style, styled.text[span.start : span.end]) for span in styled.spans]) == (text, spans)


def test_without_markdown_the_text_is_kept_to_the_letter():
    assert Styled.of(Outgoing("**a** [b](c)")) == Styled("**a** [b](c)")


def test_a_blocks_language_is_a_plain_word():
    assert read("```c++ a.cc\nx\n```") == Styled("a.cc\nx", [Span(Style.BLOCK, 5, 6, "c++")])
    assert read('```c"><b>\nx\n```') == Styled('c"><b>\nx', [Span(Style.BLOCK, 7, 8)])


@pytest.mark.slow
def test_reading_loses_no_word_and_spans_nest():
    for source in documents():
        styled = read(source)
        kept = " ".join([styled.text, *(span.language for span in styled.spans)])
        assert sorted(re.findall(r"Q\d+Z", kept)) == sorted(re.findall(r"Q\d+Z", source)), source
        assert "".join(text for text, _ in styled.runs()) == styled.text
        assert_nested(styled)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fits",
    [
        lambda piece: True,
        lambda piece: utf16_length(piece.text) + 2 * len(piece.spans) <= 20,
        lambda piece: len(piece.text) + (12 if piece.text.endswith("Z") else 0) <= 20,
    ],
    ids=["characters", "markup", "less text takes more"],
)
def test_every_piece_fits_and_no_character_or_style_is_lost(fits):
    for source, most in zip(documents(), itertools.cycle([1, 7, 30, 1000])):
        pieces = (styled := read(source)).split(most, fits)
        assert [one for piece in pieces for one in styles(piece)] == styles(styled)
        for piece in pieces:
            assert piece.text.strip()
            assert len(piece.text) <= most
            assert fits(piece)
            assert_nested(piece)


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("aaaaa\n\nb c dddd", ["aaaaa", "b c dddd"]),
        ("aaaaaa\n  b cccc", ["aaaaaa", "  b cccc"]),
        ("aaaaaaaaae\u0301", ["aaaaaaaaa", "e\u0301"]),
        ("aaaaaaaa👩\u200d🚀", ["aaaaaaaa", "👩\u200d🚀"]),
        (" \n" * 30, []),
    ],
)
def test_a_split_falls_where_it_does_least_harm(text, pieces):
    assert [piece.text for piece in Styled(text).split(10)] == pieces


def steps(source):
    """Calls and resumed generators, which unlike seconds are the same on every run."""
    counter = itertools.count()
    sys.setprofile(lambda *event: next(counter))
    try:
        read(source).split(40, lambda piece: len(piece.text) + len(piece.spans) <= 40)
    finally:
        sys.setprofile(None)
    return next(counter)


@pytest.mark.parametrize(
    "unit", ["*a* ", "[", "![", "*a _", "`a``", "[a](", "~~a", ">", "- a\n", "|a|\n|-|\n", "a|\n", "<", "\\", "&#"]
)
def test_hostile_markdown_costs_in_step_with_its_length(unit):
    read(unit)
    assert steps(unit * 800) < 5 * steps(unit * 200)


def test_a_table_costs_nothing_for_the_cells_that_it_leaves_out():
    def table(size):
        return "|a" * size + "\n" + "|-" * size + "\n" + "|\n" * size

    read(table(1))
    assert steps(table(200)) < 5 * steps(table(50))


def test_deep_lists_do_not_blow_a_reply_up():
    source = "123456789. " * 7 + "a\n" * 500
    assert len(read(source).text) < 8 * len(source)


@pytest.mark.slow
@pytest.mark.parametrize("most_spans", [30, 900])
def test_a_densely_styled_reply_is_rendered_a_few_times_only_and_its_pieces_are_full(most_spans):
    whole, rendered = read("*a* " * 10_000 + "plain " * 4000), []
    pieces = whole.split(4000, lambda piece: rendered.append(len(piece.text)) or len(piece.spans) <= most_spans)
    assert sum(rendered) < 5 * len(whole.text)
    assert all(0.9 * most_spans <= len(piece.spans) <= most_spans for piece in pieces[: 10_000 // most_spans])
    assert len(pieces[-2].text) > 3990
