import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.protocol.errors import ToolError
from pepe.supervisor.slots.memory_files import FILE_BYTES, read_memory, search

NOTES = """# People

Ada runs the café on Hauptstraße
and likes green tea.

- Bob: allergic to nuts,
  and to tea
- Cy: ﬁnance (a.*b)
1. Dee: 東京
## Eve
plays chess
"""


def entries(text, query, limit=20):
    return [hit["entry"] for hit in search({"MEMORY.md": text}, query, limit)]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_the_files_that_exist_read_the_same_however_they_were_saved(tmp_path, codec, line_end):
    (tmp_path / "USER.md").write_bytes(f"café{line_end}tea".encode(codec))
    (tmp_path / "other.md").write_text("not memory")
    assert read_memory(tmp_path) == {"USER.md": "café\ntea"}


def test_a_workspace_that_is_not_there_has_no_memory(tmp_path):
    assert read_memory(tmp_path / "absent") == {}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.symlink_to("../secret"), "through a link"),
        (os.mkfifo, "special file"),
        (lambda path: path.write_bytes(b"x" * (FILE_BYTES + 1)), "the limit is 4 MiB"),
    ],
)
def test_a_file_that_must_not_be_read_is_an_error(tmp_path, make, message):
    (tmp_path / "secret").write_text("secret")
    (tmp_path / "ws").mkdir()
    make(tmp_path / "ws/MEMORY.md")
    with pytest.raises(ToolError, match=f"'workspace/MEMORY.md'.*{message}"):
        read_memory(tmp_path / "ws")


@pytest.mark.parametrize(
    ("typed", "saved"),
    [
        ("doesn't", "doesn\u2019t"),
        ('"Earl Grey"', "\u201cEarl Grey\u201d"),
        ("well-known", "well\u2011known"),
        ("9-17", "9\u201317"),
        ("teapot", "tea\xadpot"),
    ],
)
def test_a_word_processors_punctuation_matches_what_is_typed(typed, saved):
    assert entries(f"- {saved}\n- other", typed) == [f"- {saved}"]
    assert entries(f"- {typed}\n- other", saved) == [f"- {typed}"]


@pytest.mark.parametrize("query", ["ADA", "CAFE\u0301", "hauptstrasse", " straße  and likes "])
def test_case_form_and_spacing_make_no_difference(query):
    assert entries(NOTES, query) == ["Ada runs the café on Hauptstraße\nand likes green tea."]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("nuts", ["- Bob: allergic to nuts,\n  and to tea"]),
        ("finance", ["- Cy: ﬁnance (a.*b)"]),
        ("東京", ["1. Dee: 東京"]),
        ("people", ["# People"]),
        ("chess", ["## Eve\nplays chess"]),
        ("A.*a", []),
        (" ", []),
    ],
)
def test_a_hit_is_the_entry_that_holds_the_query(query, expected):
    assert entries(NOTES, query) == expected


def test_hits_come_in_file_order_up_to_the_limit():
    files = {"MEMORY.md": NOTES, "USER.md": "tea\n\ntea"}
    assert [hit["file"] for hit in search(files, "tea", 3)] == ["MEMORY.md", "MEMORY.md", "USER.md"]
    assert search(files, "tea", -1) == []
    assert len(search(files, "tea", 10**30)) == 4


def test_a_long_block_is_narrowed_to_where_the_query_is():
    assert entries("\n".join(f"fact {number}." for number in range(500)), "fact 77.") == ["fact 77."]
    (excerpt,) = entries("word " * 5000 + "needle" + " word" * 5000, "needle")
    assert "needle" in excerpt
    assert len(excerpt) <= 2000


@pytest.mark.slow
def test_an_endless_run_of_combining_marks_does_not_hang_the_search():
    assert entries("a" + "\u0301\u0316" * 500_000 + "\n\ntea", "tea") == ["tea"]


@given(st.text("aAßé\u0301 \n-#", max_size=60), st.text("aß", min_size=1, max_size=2))
def test_every_entry_is_an_exact_part_of_its_file(text, query):
    text += f"\n\n{query}"
    found = entries(text, query, 100)
    assert found[-1] == query
    assert all(entry in text for entry in found)
