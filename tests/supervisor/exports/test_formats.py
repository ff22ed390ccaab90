import base64
import hashlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pepe.protocol.errors import UsageError
from pepe.protocol.messages import INTERRUPTED
from pepe.supervisor.exports import documents, plain, prose
from pepe.supervisor.sessions.tree import Tree
from support.transcripts import PIXEL, Page, reply, result, user

pytestmark = pytest.mark.anyio

MARKUP = [
    "<script>document.title='ran'</script>",
    "</pre></details></title></style><img src=x onerror=\"document.title='ran'\">",
    '"><iframe src="http://127.0.0.1/frame"></iframe><!--',
    "[a](javascript:run()) [b](JaVa&#x53;cript:run()) <javascript:run()> [c](data:text/html,x) [d](/etc/passwd)",
    "![a](http://127.0.0.1/pixel) ![b](data:image/svg+xml;base64,AAAA) ![c][r]\n\n[r]: http://127.0.0.1/pixel",
    "```\n````\n<b>out</b>\n~~~",
    "| a | b |\n|---|---|\n| `x | <img src=y>` |",
    "> " * 30 + "<u>deep</u>",
    "\x1b[2J\r<i>\u202e\ud800",
]
OURS = "html head meta title style body header h1 h2 h3 dl div dt dd main article b a span details summary code pre p"
OURS += " footer section blockquote ul li table thead tbody tr th td br hr"


def everywhere(text):
    return [
        user(text, text, _typed=text + "!"),
        reply(text, (text, text, {text: text}), ("2", "bash", text)),
        result(text, text),
        result("2", text, _failed=True),
        user(text, _shell={"command": text, "failed": False}),
        user(text, _note=True),
        (6, "compaction", {"context": [], "by": text, "summary": text}),
        (7, "ending", {"cancelled": True, "partial": text, "reason": text}),
        (None, "message", user(text)),
        (8, "ending", {"cancelled": False, "partial": text, "reason": text}),
    ]


def viewed(markdown, preset="gfm-like"):
    """In a viewer that takes any HTML and any link."""
    viewer = MarkdownIt(preset, {"linkify": False, "maxNesting": 200})
    viewer.validateLink = lambda url: True
    return Page(viewer.render(markdown))


def assert_inert(page, tags=OURS):
    assert {tag for tag, _ in page.tags} <= set(tags.split())
    assert not [name for _, attrs in page.tags for name in attrs if name.startswith(("on", "src", "style"))]
    assert all(link.startswith(("#", "https://")) for link in page.values("href"))


@pytest.mark.parametrize("text", MARKUP)
async def test_markup_stays_text_wherever_it_stands(stored, exported, text):
    tree = await stored(*everywhere(text), title=text.replace("\ud800", ""), key="<s>![k](x)")
    html, markdown = await exported(tree, "html"), await exported(tree, "md")
    for document, page in ((html, Page(html)), (markdown, viewed(markdown))):
        assert_inert(page)
        assert "<s>![k](x)" in page.text
        assert text.isprintable() is False or page.text.count(text) >= 6
        assert not re.search("[\x1b\r\u202e]", document.encode().decode())
    headings = [token for token in MarkdownIt().parse(markdown) if token.type == "heading_open" and not token.level]
    assert len(headings) == 10


PIECES = [*"`<>[]()!|\\\n\t :-", "```", "~~~", "\n\n", "    ", "<b>", "![a](x)", "[a]", "[a]: x", "\n|-|-|\n", "<!--"]


@pytest.mark.slow
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_markdown_loads_anything_or_swallows_what_follows(text):
    for preset in ("gfm-like", "commonmark"):
        page = viewed(prose.as_markdown(text) + "\n\n" + prose.fenced(text) + "\n\n##### End", preset)
        assert page.tags[-1][0] == "h5"
        assert_inert(page, OURS + " h5")
    assert_inert(Page(prose.as_html(text)))


async def test_ordinary_markdown_keeps_its_form(stored, exported):
    text = "**So**, `a<b>` and List<T>, [see](https://example.com/?a=1).\n\n```c\n#include <x.h>\n```\n\n|a|\n|-:|\n|1|"
    tree = await stored(user("Look.", PIXEL, "https://example.com/cat.png"), reply(text))
    for page in (Page(await exported(tree, "html")), viewed(await exported(tree, "md"))):
        assert {"strong", "table"} <= {tag for tag, _ in page.tags}
        assert "So, a<b> and List<T>, see." in page.text
        assert "#include <x.h>\n" in page.text
        assert "https://example.com/?a=1" in page.values("href")
        assert page.values("src") == [PIXEL]
        assert "not loaded: https://example.com/cat.png" in page.text


async def test_the_policy_admits_only_the_pages_own_style(stored, exported):
    html = await exported(await stored(user("Hi")), "html")
    digest = base64.b64encode(hashlib.sha256(re.search("<style>(.*)</style>", html, re.S)[1].encode()).digest())
    assert html.startswith("<!doctype html>")
    assert Page(html).values("content")[0] == (
        f"default-src 'none'; img-src data:; style-src 'sha256-{digest.decode()}'; base-uri 'none'; form-action 'none'"
    )


BRANCHED = [
    user("first"),
    reply("", ("a", "bash", {"command": "ls"}), ("b", "bash", {"command": "pwd"})),
    result("a", "listing"),
    (3, "message", reply("dropped [EMAIL_1]")),
    (None, "stand_in", user("stand-in")),
    (3, "state", {"vault": {"values": {"[EMAIL_9]": {"text": "unused@example.com"}}}}),
    (3, "message", result("b", "folder")),
    (7, "compaction", {"context": [5], "by": "builtin", "summary": "the summary"}),
    (8, "message", reply("kept \u2028\x85\ud800 é")),
]
VAULT = {"vault": {"values": {"[EMAIL_1]": {"text": "a@example.com"}, "[EMAIL_2]": {"text": "unused@example.com"}}}}


async def test_a_page_holds_every_branch_once_with_calls_folded(stored, exported):
    page = Page(await exported(await stored(*BRANCHED, state=VAULT), "html"))
    assert page.values("id") == [*(f"entry-{id_}" for id_ in (1, 2, 3, 7, 8, 9)), "branches", "branch-4", "entry-4"]
    assert {link[1:] for link in page.values("href")} <= set(page.values("id"))
    assert {"#branch-4", "#entry-3"} <= set(page.values("href"))
    assert [("open" in attrs) for tag, attrs in page.tags if tag == "details"] == [False] * 3
    assert "the summary" in page.text


async def test_markdown_holds_one_branch_and_names_the_others(stored, exported):
    tree = await stored(*BRANCHED, state=VAULT)
    active, other = await exported(tree, "md"), await exported(tree, "md", leaf=4)
    assert ("kept" in active, "dropped" in active, active.endswith(": 4.\n")) == (True, False, True)
    assert ("kept" in other, "dropped a@example.com" in other) == (False, True)
    with pytest.raises(UsageError, match="no entry 6"):
        await exported(tree, "md", leaf=6)


async def test_jsonl_holds_the_tree_and_no_state(stored, exported):
    text = await exported(await stored(*BRANCHED, state=VAULT), "jsonl")
    header, *entries = map(json.loads, text.splitlines())
    assert [header[name] for name in ("type", "version", "key", "agent", "leaf")] == [
        "session",
        1,
        "work",
        "assistant",
        9,
    ]
    assert {entry["id"]: entry["parent"] for entry in entries} == {1: None, 2: 1, 3: 2, 4: 3, 7: 3, 8: 7, 9: 8}
    assert entries[1]["tool_calls"][1] == {"id": "b", "name": "bash", "arguments": '{"command": "pwd"}'}
    assert entries[-1]["text"] == "kept \u2028\x85\ufffd é"
    assert not re.search("unused@|vault|stand-in", text)


async def test_the_outline_hangs_side_branches_where_they_leave(rig, stored):
    transcript = await documents.transcript_of(rig.services, await stored(*BRANCHED[:8]), pytest.fail)
    assert list(plain.outline(transcript)) == [
        "* 1 user: first",
        "* 2 assistant: > bash ls > bash pwd",
        "* 3 tool: listing",
        "+- 4 assistant: dropped [EMAIL_1]",
        "* 7 tool: folder",
        "* 8 compaction: the summary",
    ]


async def test_a_call_that_a_crash_left_reads_as_interrupted(rig, stored, exported):
    tree = await stored(*BRANCHED[:3])
    transcript = await documents.transcript_of(rig.services, tree, pytest.fail)
    last = transcript.fields(transcript.main[-1])
    assert [last[name] for name in ("id", "parent", "tool_call_id", "text")] == [None, 3, "b", INTERRUPTED]
    assert INTERRUPTED in await exported(tree, "html")
    assert INTERRUPTED not in await exported(Tree(tree.record, tree.entries, running=True), "html")


@pytest.mark.slow
async def test_a_deep_tree_with_many_branches_reads_each_entry_once(rig, stored, exported, monkeypatch):
    # Each odd entry goes on from the odd one before it, and each even one is a branch that ends at once.
    entries = [(id_ - 1 - id_ % 2 if id_ > 1 else None, "message", user(f"m{id_}")) for id_ in range(1, 10_001)]
    tree, read, shown = await stored(*entries), [], Tree.shown
    monkeypatch.setattr(Tree, "shown", lambda self, id_: read.append(id_) or shown(self, id_))
    assert (await exported(tree, "html")).count("<article") == 10_000
    assert sorted(read) == list(range(1, 10_001))
    lines = list(plain.outline(await documents.transcript_of(rig.services, tree, pytest.fail, leaf=2)))
    assert (len(lines), max(map(len, lines)) < 40) == (10_000, True)
