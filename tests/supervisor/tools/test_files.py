import codecs
import io
import os
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pepe.protocol.encoding import Encoding
from pepe.protocol.errors import ToolError
from pepe.protocol.signature import Signature
from pepe.sandbox.command import Place
from pepe.sandbox.reach import Reach
from pepe.supervisor.tools import file_pages, files
from pepe.supervisor.tools.file_edits import replace_once
from pepe.supervisor.tools.files import edit_file, list_dir, move_file, read_file, write_file

TEXT = "café menu\nprice: 3\nnaïve end\n"
SAVED_AS = {
    "utf-8": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "latin-1": lambda text: text.encode("latin-1"),
    "utf-16-le crlf": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
}
every_form = pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
NOTE = re.compile(r"(?:\[Lines \S+ shown|\n\[Line \d+ goes on)\. For more, use offset=(\d+)(?:, column=(\d+))?\.\]\Z")


@pytest.fixture
def ctx(tmp_path):
    folders = [tmp_path / name for name in ("cwd", "ws", "common", "command-home")]
    for folder in folders:
        folder.mkdir()
    return SimpleNamespace(reach=Reach(Place("a_1", *folders)), result_limit=1000, changes=[])


@pytest.fixture
def cwd(ctx):
    return ctx.reach.place.cwd


@pytest.fixture
def file(cwd):
    return cwd / "f"


def test_the_model_sees_each_parameter_described():
    expected = {
        read_file: ["path", "offset", "limit", "column"],
        write_file: ["path", "content"],
        edit_file: ["path", "old_string", "new_string"],
        move_file: ["from", "to"],
        list_dir: ["path"],
    }
    for tool, names in expected.items():
        properties = Signature(tool).spec.parameters["properties"]
        assert [name for name, schema in properties.items() if schema["description"]] == names


@every_form
def test_a_file_reads_the_same_however_it_was_saved(ctx, file, saved):
    file.write_bytes(saved(TEXT))
    assert read_file(ctx, "f") == TEXT
    assert read_file(ctx, "f", offset=2, limit=1) == "price: 3\n[Lines 2-2 shown. For more, use offset=3.]"
    assert read_file(ctx, "f", offset=3, limit=1) == "naïve end\n"


def test_a_stray_byte_does_not_spoil_utf8_and_survives_an_edit(ctx, file):
    file.write_bytes("žluť 日本 ".encode() + b"caf\xe9 x")
    assert read_file(ctx, "f") == "žluť 日本 café x"
    edit_file(ctx, "f", "café x", "café ř")
    assert file.read_bytes() == "žluť 日本 ".encode() + b"caf\xe9 " + "ř".encode()


@pytest.mark.parametrize(("codec", "start"), [("utf-8", 2**20 - 2), ("cp1252", 2**20 + 10)])
def test_a_first_accent_far_into_a_file_is_read_right(ctx, file, codec, start):
    file.write_bytes(b"a" * (start - 1) + "\n€".encode(codec))
    assert read_file(ctx, "f", offset=2) == "€"


@pytest.mark.slow
@given(st.lists(st.integers(0, 400), min_size=1, max_size=8), st.none() | st.integers(1, 4), st.integers(1, 300))
def test_following_the_notes_gives_the_whole_text_within_the_limit(lengths, lines, chunk):
    text = "\n".join(("abcdefg" * 60)[:length] for length in lengths)
    seen, offset, column = "", 1, 1
    with mock.patch.object(file_pages, "_CHUNK", chunk):
        while True:
            result = file_pages.page(io.StringIO(text), offset=offset, column=column, lines=lines, room=200)
            assert len(result) <= 200
            seen += NOTE.sub("", result)
            if not (note := NOTE.search(result)):
                break
            offset, column = int(note[1]), int(note[2] or 1)
    assert seen == text


def test_a_huge_line_is_paged_without_being_loaded(ctx, file):
    file.write_bytes(b"x" * 30_000_000 + b"END\nnext")
    tracemalloc.start()
    try:
        assert read_file(ctx, "f").endswith("x\n[Line 1 goes on. For more, use offset=1, column=881.]")
        assert read_file(ctx, "f", column=30_000_001) == "END\nnext"
        assert read_file(ctx, "f", offset=2) == "next"
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": 4}, "the file has 3 lines"),
        ({"offset": 10**30}, "the file has 3 lines"),
        ({"column": 11}, "past the end of line 1"),
        ({"column": 10**30}, "past the end of line 1"),
        ({"limit": -1}, "cannot be negative"),
    ],
)
def test_a_position_outside_the_file_is_explained(ctx, file, options, message):
    file.write_bytes(TEXT.encode())
    with pytest.raises(ToolError, match=message):
        read_file(ctx, "f", **options)


def test_zero_and_enormous_bounds_mean_everything(ctx, file):
    file.write_bytes(TEXT.encode())
    assert read_file(ctx, "f", 0, 0, 0) == read_file(ctx, "f", limit=10**30) == TEXT


def test_emptiness_is_said(ctx, file):
    file.touch()
    assert (read_file(ctx, "f"), list_dir(ctx, "shared")) == ("[The file is empty.]", "[The folder is empty.]")


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"%PDF-1.7\n", bytes(99), b"\1\0\2\0" * 50])
def test_a_binary_file_is_named_as_such(ctx, file, data):
    file.write_bytes(data)
    for call in (lambda: read_file(ctx, "f"), lambda: edit_file(ctx, "f", "P", "Q")):
        with pytest.raises(ToolError, match=rf"'f' is a binary file \({len(data)} bytes\)"):
            call()


def test_sizes_past_the_limits_are_refused(ctx, file):
    file.touch()
    os.truncate(file, files.READ_BYTES + 1)
    with pytest.raises(ToolError, match="the limit is 1 GiB"):
        read_file(ctx, "f")
    with pytest.raises(ToolError, match="the limit is 10 MiB"):
        edit_file(ctx, "f", "a", "b")
    with pytest.raises(ToolError, match="the limit is 10 MiB"):
        write_file(ctx, "g", "é" * (files.WRITE_BYTES // 2 + 1))


def test_writing_creates_then_replaces(ctx):
    assert write_file(ctx, "workspace/a/b.md", "one") == "Created 'workspace/a/b.md' (3 bytes)."
    assert write_file(ctx, "workspace/a/b.md", "é\r\n") == "Replaced 'workspace/a/b.md' (4 bytes)."
    assert (ctx.reach.place.workspace / "a/b.md").read_bytes() == "é\r\n".encode()


def test_a_prefix_that_hides_the_working_folders_own_is_pointed_out(ctx):
    write_file(ctx, "./shared/x", "own")
    with pytest.raises(ToolError, match=r"'\./shared/x'"):
        read_file(ctx, "shared/x")
    assert "'./shared'" in list_dir(ctx, "shared")
    assert "'./shared/x'" in write_file(ctx, "shared/x", "common")


@pytest.mark.parametrize(("text", "message"), [("a\0", "NUL"), ("a\udce9", "lone surrogate")], ids=["nul", "surrogate"])
def test_what_is_not_text_is_not_written(ctx, file, text, message):
    file.write_text("old")
    for call in (lambda: write_file(ctx, "f", text), lambda: edit_file(ctx, "f", "old", text)):
        with pytest.raises(ToolError, match=message):
            call()
    assert file.read_text() == "old"


@every_form
def test_an_edit_keeps_the_way_the_file_was_saved(ctx, file, saved):
    file.write_bytes(saved(TEXT))
    file.chmod(0o750)
    assert edit_file(ctx, "f", "café menu\nprice: 3", "café menu\nprice: 4\ncrème: 1") == "Edited 'f' at line 2."
    assert file.read_bytes() == saved("café menu\nprice: 4\ncrème: 1\nnaïve end\n")
    assert file.stat().st_mode & 0o777 == 0o750


def test_mixed_line_ends_stay_as_they_are(ctx, file):
    file.write_bytes(b"a\r\nb\nc\r\nd\ne")
    edit_file(ctx, "f", "a\nb\nc\nd", "A\nb\nc\nD")
    assert file.read_bytes() == b"A\r\nb\nc\r\nD\ne"


pieces = st.lists(st.sampled_from(["a", "é", "\n", "\r\n"]), max_size=8).map("".join)


@given(pieces, pieces, pieces, pieces)
def test_an_edit_changes_nothing_around_the_match(before, old, new, after):
    old, new = (f"<{text}>".replace("\r\n", "\n") for text in (old, new))
    assume(old != new)
    edited, _ = replace_once(before + old.replace("\n", "\r\n") + after, Encoding("utf-8"), old, new)
    assert edited.startswith(before)
    assert edited.endswith(after)
    assert edited[len(before) : len(edited) - len(after)].replace("\r\n", "\n") == new


@pytest.mark.parametrize(
    ("data", "old", "new", "message"),
    [
        (b"x\ny\nx\n", "x", "z", r"matches 2 times \(lines 1, 3\)"),
        (b"aaa", "aa", "b", "matches 2 times"),
        (b"x\n" * 9, "x", "z", r"matches 9 times \(lines 1, 2, 3, 4, 5, …\)"),
        (b"#\nif a:\n\treturn 1\n", "if a:\n    return 1", "", "line 2, differs only in whitespace:\nif a:\n\tre"),
        (b"one\ntotal = price * count\n", "total = prices * count", "", "line 2, is the nearest:\ntotal = price "),
        (b"one\n", "something else", "", "Nothing in the file is like it"),
        (b"", "\n", "x", "was not found"),
        (b"one", "", "x", "old_string is empty"),
        (b"one", "one", "one", "are the same"),
        (b"caf\xe9", "caf", "日", "encoding cp1252, which has no '日'"),
        (codecs.BOM_UTF16_LE + b"a\0b", "a", "c", "damaged utf-16-le"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why_and_changes_nothing(ctx, file, data, old, new, message):
    file.write_bytes(data)
    with pytest.raises(ToolError, match=message):
        edit_file(ctx, "f", old, new)
    assert file.read_bytes() == data


def test_edits_at_the_same_time_all_land(ctx, file):
    file.write_text("".join(f"<{number}>" for number in range(20)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: edit_file(ctx, "f", f"<{number}>", "+"), range(20)))
    assert file.read_text() == "+" * 20


def test_a_file_moves_through_the_three_folders(ctx, file):
    file.write_text("text")
    move_file(ctx, "f", "workspace/new/g")
    assert move_file(ctx, "workspace/new/g", "shared/") == "Moved 'workspace/new/g' to 'shared/g'."
    assert (ctx.reach.place.shared / "g").read_text() == "text"
    assert not file.exists()


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("f", "g", "'g' already exists.*another name"),
        ("f", "shared", "end `to` with /"),
        ("absent", "new/g", "'absent' does not exist"),
        ("f", "../g", "out of reach"),
        ("workspace", "new", "the folder itself"),
    ],
)
def test_a_move_that_cannot_be_made_says_why_and_changes_nothing(ctx, cwd, source, target, message):
    for name in "fg":
        (cwd / name).write_text(name)
    with pytest.raises(ToolError, match=message):
        move_file(ctx, source, target)
    assert {item.name: item.read_text() for item in cwd.iterdir()} == {"f": "f", "g": "g"}


def test_a_listing_has_folders_first_and_a_line_for_each_entry(ctx, cwd):
    (cwd / "z").mkdir()
    (cwd / "B").write_bytes(bytes(1536))
    (cwd / "a\nb\x1b").touch()
    (cwd / "link").symlink_to("z")
    assert list_dir(ctx) == "z/\na\\nb\\x1b (0 bytes)\nB (1.5 KiB)\nlink (link)"


def test_a_long_listing_is_cut_and_says_so(ctx, cwd):
    for number in range(200):
        (cwd / f"file-{number:03}").touch()
    listing = list_dir(ctx)
    assert len(listing) <= ctx.result_limit
    assert f"[{listing.count('file-')} of 200 entries shown." in listing
