import re
import sys
from random import Random

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from pepe.protocol.events import AssistantDelta
from support.drawing import OUR_STYLE, Page

STARTS = ["", "", "", "- ", "  - ", "1. ", "   ", "    ", "\t", "> ", "> - ", "## ", "| ", "* * "]
WHOLE_LINES = ["", "", "```", "```python", "  ~~~", "---", "===", "|--|--:|", "-", ">", '"""']
INLINE = [
    "{}",
    "{} {}",
    "**{}**",
    "*{}",
    "`{}`",
    "[{}]({})",
    "![{}]({})",
    '[{}](<{}> "{}")',
    "<{}>",
    "<b {}>",
    "{} | {}",
]
INLINE += [
    "<!-- {} -->",
    "[{}]: {}",
    "~~{}~~",
    "{} 日本語のテキスト👍",
    "[{}](javascript:{})",
    "{}\\",
    "| {} | {} | {} |",
]


def document(random):
    """Any jumble of Markdown, and its words, which all differ."""
    words, lines = [], []
    for _ in range(random.randint(1, 25)):
        if random.random() < 0.35:
            lines.append(random.choice(WHOLE_LINES))
            continue
        shape = " ".join(random.choices(INLINE, k=random.randint(1, 4)))
        new = [f"w{len(words) + at}x" for at in range(shape.count("{}"))]
        words += new
        lines.append(random.choice(STARTS) + shape.format(*new))
    return random.choice(["\n", "\r\n"]).join(lines), words


@pytest.mark.slow
def test_a_streamed_reply_ends_as_the_whole_would_and_loses_no_word():
    for seed in range(120):
        random = Random(seed)
        text, words = document(random)
        width, colour = random.choice([40, 80, 120]), seed % 2 == 0
        page = Page(width, colour)
        tails = page.stream(text, random)
        assert page.text == Page(width, colour).reply(text).text, seed
        shown = re.sub(r"[\s▎]", "", "".join(Page(300, colour).reply(text).lines))
        assert [word for word in words if shown.count(word) != 1] == [], seed
        for rows in (OUR_STYLE.sub("", tail).split("\n") for tail in tails):
            assert len(rows) <= 5
            assert max(map(cell_len, rows)) <= width, seed
        assert page.tail(5) == ""


def test_finished_blocks_are_printed_and_only_the_rest_is_in_the_tail():
    page = Page().events(AssistantDelta("One.\n\n- a\n- b\n\n```\nx = 1\ny ="))
    assert page.lines == ["One.", "", "• a", "• b", "", "```", "x = 1"]
    assert page.tail(5) == "y ="


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        ("", "Some **words**.\n\n"),
        ("", "a line of one paragraph that never ends and goes on for as long as the reply does\n"),
        ("", "one line that never ends, and goes on and on for as long as the reply itself does "),
        ("```python\n", "x = f(1)\n"),
        ('- item\n  ```python\n  """\n', "  text\n"),
        ("1. outer\n", "   - inner\n"),
        ("a | b\n-|-\n", "1 | 2\n"),
    ],
)
def test_the_work_for_a_reply_grows_no_faster_than_its_length(start, piece):
    def calls(pieces):
        page, count = Page(colour=True).events(AssistantDelta(start)), 0

        def counter(*_):
            nonlocal count
            count += 1

        sys.setprofile(counter)
        try:
            for at in range(pieces):
                page.event(AssistantDelta(piece))
                page.tail(3 if at % 20 == 0 else 0)
            page.reply("")
        finally:
            sys.setprofile(None)
        return count

    calls(1)
    assert calls(360) < 3.6 * calls(120)


CODE = ["def f():", "\tif a:  ", "", "", "        return '**x** &amp; <b> [y](z)'", "x" * 300, "``", "日本語", "# - 1."]


@pytest.mark.parametrize("colour", [True, False])
@pytest.mark.parametrize(
    ("lead", "margin"), [("", ""), ("1. Run:\n", "   "), ("> Run:\n", "> "), ("- a\n  - b\n", "    ")]
)
def test_code_keeps_every_character_and_has_no_margin(lead, margin, colour):
    text = lead + "".join(f"{margin}{line}\n" for line in ["```python", *CODE, "```"])
    assert Page(40, colour).reply(text).lines[-len(CODE) - 2 :] == ["```python", *CODE, "```"]


@pytest.mark.parametrize(
    "text",
    [
        "````md\n```py\na\n```\n````\nafter",
        "~~~\n```\n  a\n~~~",
        "  ```\n   a\n b\n  ```",
        "- a\n\n  ```\n  b\n\n   c\n  ```\n- d",
        "10. ```\n    a\n    ```",
        "> ```\n> a\nb",
        "```\na\n    ```\nb\n```",
    ],
)
def test_a_fence_holds_what_commonmark_says(text):
    [fence] = (token for token in MarkdownIt().parse(text) if token.type == "fence")
    assert f"{fence.markup}{fence.info}\n{fence.content}" in Page().reply(text).text + "\n"


def test_a_string_of_several_lines_keeps_its_colour():
    page = Page(colour=True).reply('```python\nx = """a\nif b\n"""\nif c\n```')
    assert "\x1b[32mif b\x1b[0m" in page.text
    assert "\x1b[35mif\x1b[0m c" in page.text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Use Vec<T> and <br>.", "Use Vec<T> and <br>."),
        ("<script>\nalert(1)\n</script>", "<script>\nalert(1)\n</script>"),
        ("[bank](https://else.example/é)", "bank (https://else.example/é)"),
        ("<https://a.example> [https://a.example](https://a.example)", "https://a.example https://a.example"),
        ("![a cat](cat.png)", "[image: a cat] (cat.png)"),
        ("__init__.py, 2*3*4, a_b_c and **this**", "__init__.py, 2*3*4, a_b_c and this"),
        ("[bold red]x[/] :smile:", "[bold red]x[/] :smile:"),
        ("make \\\nall ~~x~~", "make \\\nall ~~x~~"),
        ("7. a\n7. b\n-\n", "7. a\n7. b\n• "),
        ("    a\n\n\n    b", "    a\n\n\n    b"),
    ],
)
def test_no_text_is_dropped(text, shown):
    assert "\n".join(Page(colour=True).reply(text).lines) == shown


def test_without_colour_the_marks_stay_and_nothing_is_styled():
    text = "## Title\n\n**a** *b* ~~c~~ `d`"
    assert Page().reply(text).text == text


def test_wide_characters_wrap_within_the_width_and_line_up_in_a_table():
    assert Page(21).reply("- " + "語" * 12).lines == ["• " + "語" * 9, "  " + "語" * 3]
    assert Page().reply("a | n\n-|-:\n梨梨 | 1\nb | 22").lines == ["a      n", "────  ──", "梨梨   1", "b     22"]


def test_a_table_too_wide_for_columns_becomes_records():
    text = "| first | second | third |\n|-|-|-|\n| alphabetical | bibliography | cartographer | stray |"
    assert Page(30).reply(text).lines == ["first: alphabetical", "second: bibliography", "third: cartographer", "stray"]
