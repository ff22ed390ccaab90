import difflib
import json
import re
from random import Random
from unittest import mock

import pytest

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.tools import file_diffs
from pepe.supervisor.tools.file_diffs import Change, compared


def patched(text, diff):
    """Applies a unified diff strictly."""
    old, new, at = text.splitlines(keepends=True), [], 0
    for line in re.findall(r".*\n(?:\\ No newline at end of file\n)?", diff)[2:]:
        line = line.removesuffix("\n\\ No newline at end of file\n")
        if hunk := re.match(r"@@ -(\d+),(\d+) \+(\d+),(\d+) @@", line):
            start = int(hunk[1]) - (hunk[2] != "0")
            new, at = new + old[at:start], start
            assert len(new) == int(hunk[3]) - (hunk[4] != "0")
            continue
        if line[0] != "+":
            assert old[at] == line[1:]
            at += 1
        new += [line[1:]] * (line[0] != "-")
    return "".join(new + old[at:])


def test_a_diff_turns_the_old_text_into_the_new():
    for seed in range(300):
        random = Random(seed)
        old = random.choices(["a\n", "b\n", "\n", "-- c\n", "d\r\n", "e", *(f"{n}\n" for n in range(9))], k=seed % 50)
        new = [*old]
        for _ in range(random.randint(0, 4)):
            at = random.randint(0, len(new))
            new[at : at + random.randint(0, 2)] = random.choices(["x\n", "a\n", "y"], k=random.randint(0, 2))
        change = compared("f", "".join(old), "".join(new))
        assert patched("".join(old), change.diff) == "".join(new), seed
        signs = [line[:1] for line in change.diff.split("\n")[2:]]
        assert (change.added, change.removed, change.truncated) == (signs.count("+"), signs.count("-"), False)


def test_a_large_diff_is_cut_and_still_counts_every_line():
    for text in ("a\n" * 100_000, ("a" * 900 + "\n") * 100, "a" * 100_000):
        change = compared("f", "", text)
        assert (change.added, change.truncated) == (len(text.split()), True)
        assert len(change.diff) <= file_diffs.MOST_CHARACTERS
        assert change.diff.count("\n") <= file_diffs.MOST_LINES


def test_two_far_apart_changes_in_a_large_file_stay_small():
    old = "".join(f"{number}\n" for number in range(20_000))
    change = compared("f", old, old.replace("\n5\n", "\nx\n").replace("\n19990\n", "\ny\n"))
    assert (change.added, change.removed, change.truncated) == (2, 2, False)


def test_matching_stops_at_its_allowance():
    old = "".join(f"{number}\nold\n" for number in range(5000))
    real = difflib.SequenceMatcher.find_longest_match
    with mock.patch.object(difflib.SequenceMatcher, "find_longest_match", autospec=True, side_effect=real) as searched:
        change = compared("f", old, old.replace("old", "new"))
    assert searched.call_count < 50
    assert change.added == change.removed > 5000


def test_a_secret_is_masked_before_the_diff_splits_it():
    change = Change("f", b"", b"key: first\nsecond\n").event(lambda text: text.replace("first\nsecond", "***"))
    assert change.diff.endswith("+key: ***\n")


def test_the_old_file_is_read_in_its_encoding_and_a_binary_one_as_empty():
    assert Change("f", "é\nb\n".encode("utf-16"), "é\nc\n".encode()).event(str).diff.endswith(" é\n-b\n+c\n")
    assert Change("f", b"\0\1\2\3\4", b"a\n").event(str).diff.endswith("@@ -0,0 +1,1 @@\n+a\n")


@pytest.fixture
def editing(rig):
    rig.agent(tools=["write_file", "edit_file"], auto_approve=["*"])
    (rig.workspace / "f").write_text("unseen\nold\n")
    edit = call("edit_file", path="f", old_string="old", new_string="new")
    rig.script([edit, edit, call("write_file", path="f", content="all\n")], "Done.")
    return rig


@pytest.mark.anyio
async def test_a_change_is_reported_to_the_surface_and_not_to_the_model(editing):
    await editing.run()
    kinds = [event.type for event in editing.events if event.type.startswith(("tool_", "file_"))]
    changed, failed = ["tool_call", "file_changed", "tool_result"], ["tool_call", "tool_result"]
    assert kinds == changed + failed + changed
    edited, written = editing.of("file_changed")
    assert edited.diff == "--- f\n+++ f\n@@ -1,2 +1,2 @@\n unseen\n-old\n+new\n"
    assert written.diff.endswith("-unseen\n-new\n+all\n")
    assert "unseen" not in json.dumps(editing.model.requests, default=repr)


@pytest.mark.anyio
async def test_no_diff_goes_past_a_hook_that_redacts(editing):
    editing.plugin("hide", "redacts = True\ndef hook(stage, text): return text")
    editing.configure(plugins={"hide": {"trusted_output": True}})
    editing.agent(hooks=["hide"])
    await editing.run()
    assert [(event.diff, event.removed) for event in editing.of("file_changed")] == [("", 1), ("", 2)]
