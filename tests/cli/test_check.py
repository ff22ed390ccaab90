import re
from xml.etree import ElementTree

import pytest

from pepe.sandbox.confinement.landlock import ABI_CAP
from support.rig import ROOT

FOUL = r"""
def shout():
    raise ValueError("\x00\x1b[2J]]></failure>&\uffff\ud800\n::error::forged")

tools = [shout]
"""


@pytest.mark.slow
def test_the_manuals_plugin_and_cases_pass_without_a_home(pepe):
    page = (ROOT / "docs/ci.md").read_text()
    for language, name in (("python", "notes.py"), ("jsonc", "cases.json")):
        (pepe.folder / name).write_text(re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1])
    (temporary := pepe.folder / "tmp").mkdir()
    report = pepe.json("plugin", "check", "notes.py", "--cases", "cases.json", env={"TMPDIR": str(temporary)})
    assert (report["ok"], report["passed"], report["failed"], report["skipped"]) == (True, 8, 0, 0)
    assert not pepe.home.root.exists()
    assert not list(temporary.iterdir())


@pytest.mark.slow
def test_a_failure_exits_with_1_and_its_words_spoil_no_report(pepe):
    (pepe.folder / "foul.py").write_text(FOUL)
    output = pepe("plugin", "check", "foul.py", "--junit", "reports/foul.xml", status=1).stdout
    assert "FAILED  foul  sample tool:shout: exception: ValueError" in output
    assert "\x1b" not in output
    assert not re.search(r"^\s*::error", output, re.MULTILINE)
    root = ElementTree.parse(pepe.folder / "reports/foul.xml").getroot()
    assert (root.get("tests"), root.get("failures"), root.get("skipped")) == ("5", "1", "1")
    assert "]]></failure>&" in root.find("testsuite/testcase/failure").text


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.py"], "There is no file or folder absent.py"),
        (["foul.py", "--cases", "foul.py"], "foul.py, line 2, column 1"),
        (["foul.py", "--junit", "."], "Cannot write the report"),
    ],
)
def test_bad_usage_exits_with_2(pepe, arguments, said):
    (pepe.folder / "foul.py").write_text(FOUL)
    assert said in pepe("plugin", "check", *arguments, status=2).stderr


def test_slot_check_says_when_nothing_is_pinned_and_fails_on_a_stale_pin(pepe):
    assert "No plugin is pinned" in pepe("slot", "check").stderr
    assert not pepe.home.root.exists()
    pepe.configure({"slots": {"memory": "gone"}})
    assert "gone is not installed" in pepe.json("slot", "check", status=1)["checks"][0]["detail"]


@pytest.mark.slow
def test_without_confinement_nothing_runs_unless_allowed(pepe):
    (pepe.folder / "shell.py").write_text("slot = 'sandbox'\ndef run(program, argv, opts): return '', 0")
    assert "--allow-unconfined" in pepe("plugin", "check", "shell.py", env={ABI_CAP: "0"}, status=2).stderr
    assert (
        "SKIPPED shell  confinement"
        in pepe("plugin", "check", "shell.py", "--allow-unconfined", env={ABI_CAP: "0"}).stdout
    )
