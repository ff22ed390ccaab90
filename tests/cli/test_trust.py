import fcntl
import os
import pty
import signal
import termios

import pytest

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.trust import decisions
from support.terminal import ENTER, ctrl


@pytest.fixture
def model(pepe, scripted):
    own = pepe.folder / ".pepe"
    (own / "prompts").mkdir(parents=True)
    (own / "prompts/fix.md").write_text("Fix $1 with care.")
    (own / "settings.json").write_text('{"temperature": 0.25, "instructions": "Be \\u001b[2Jbrief."}')
    return scripted(*["An answer."] * 9)


def loaded(model):
    return [request.get("temperature") == 0.25 for request in model.requests]


@pytest.mark.slow
def test_with_nobody_to_ask_only_a_decision_or_the_flag_loads_a_folder(pepe, model):
    note = pepe("run", "hi").stderr
    assert note.count("\n") == 1
    assert "`pepe trust add`" in note
    pepe("trust", "add", "..")
    assert pepe("run", "/fix it").stderr == ""
    assert model.requests[1]["messages"][-1]["content"].startswith("Fix it with care.")
    pepe("chat", "--no-trust", stdin="hi\n")
    pepe("trust", "deny")
    assert pepe("run", "hi").stderr == ""
    pepe("chat", "--trust", stdin="hi\n")
    assert loaded(model) == [False, True, False, False, True]
    assert "It is now trusted" in pepe("trust", "remove").stderr
    assert pepe.json("trust", "list") == [{"folder": str(pepe.folder.parent), "trusted": True}]
    assert "is not a folder" in pepe("trust", "add", "missing", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "loads", "kept"),
    [
        (f"{ENTER}1{ENTER}", True, [True]),
        (f"2{ENTER}", True, []),
        (f"3{ENTER}", False, [False]),
        (ctrl("d"), False, []),
    ],
)
def test_a_person_is_told_what_would_load_and_asked(pepe, model, terminal, keys, loads, kept):
    screen = terminal("run", "hi")
    screen.shows("Choose 1-3:")
    assert "setting temperature: 0.25" in screen.text
    assert "prompts: fix" in screen.text
    assert b"\x1b[2J" not in screen.raw
    screen.press(keys)
    assert screen.ended() == 0
    assert loaded(model) == [loads]
    assert [decision.trusted for decision in decisions.stored(pepe.home)] == kept


@pytest.mark.slow
def test_a_background_job_is_not_asked(pepe, model):
    def in_background():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if child := os.fork():
            _, status = os.waitpid(child, os.WUNTRACED)
            if os.WIFSTOPPED(status):
                os.kill(child, signal.SIGKILL)
            os._exit(int(status != 0))
        os.setpgid(0, 0)

    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "rb"):
        assert pepe.start("run", "hi", stdin=theirs, stdout=theirs, stderr=theirs, preexec_fn=in_background).wait() == 0
        assert b"skipped until you trust it" in screen.read(4096)
    assert loaded(model) == [False]


def test_the_users_own_home_is_no_project_folder(pepe, model):
    decisions.decide(ConfigFile(pepe.home), pepe.folder, True)
    pepe("run", "--trust", "hi", env={"HOME": str(pepe.folder)})
    assert loaded(model) == [False]


@pytest.mark.slow
def test_a_folder_without_one_loads_none_of_the_code_for_it(pepe, scripted):
    scripted("An answer.")
    imported = pepe("run", "hi", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "pepe.cli.running" in imported
    assert "trust" not in "".join(line for line in imported.splitlines() if "pepe." in line)
