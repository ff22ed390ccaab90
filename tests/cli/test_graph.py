"""`pepe graph`, through the installed command. Breadth is in test_graph_commands.py, which starts no process."""

import json
import re
import shlex
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from pepe.supervisor.demo.scripted_model import Raw, call
from support.rig import EXAMPLES, said
from support.serving import start_server
from support.terminal import ENTER
from support.waiting import wait_until
from support.web import instant_answers

ARTICLE, NIGHTLY = (EXAMPLES / "graphs" / f"{name}.json" for name in ("reviewed-article", "nightly-report"))
FOUND = {"Heading": "Tea", "AbstractText": "Prices rose by a tenth.", "AbstractURL": "https://example.com/tea"}
HANG = Raw([], then="hang")


def hinted(text, start):
    """The words of the command that the text offers, without `pepe`."""
    return shlex.split(re.search(rf"pepe ({start}[^`\n]*)", text)[1])


def imported(pepe, *nodes):
    graph = {"name": "job", "agent": "assistant", "entry": nodes[0]["id"], "nodes": nodes}
    pepe("graph", "import", "-", stdin=json.dumps(graph))


def test_a_draft_is_rejected_redrafted_passed_approved_in_another_process_and_published(pepe, scripted):
    model = scripted("DRAFT ONE", "The 12% has no source.\nfail", "DRAFT TWO", "All sourced.\n**PASS**", "# Final")
    assert pepe("graph", "import", ARTICLE).stdout == "Imported reviewed-article for assistant.\n"
    assert "reviewed-article" in pepe("graph", "list", "--agent", "assistant").stdout

    waiting = pepe("graph", "run", "assistant", "reviewed-article", "--input", "the tea harvest")
    first, _, second, review = (said(body)[0] for body in model.requests)
    assert "the tea harvest" in first
    assert "(none yet)" in first
    assert "The 12% has no source." in second
    assert "DRAFT TWO" in review
    assert re.findall(r"^\[\d\] (\w+): (\w+) in", waiting.stderr, re.MULTILINE) == [
        ("draft", "done"),
        ("verify", "fail"),
        ("draft", "done"),
        ("verify", "pass"),
    ]
    assert "waiting_human" in waiting.stdout
    assert "| Is this ready to go out? Add any last changes.\n  |\n  | DRAFT TWO\n" in waiting.stdout
    *resume, _ = hinted(waiting.stdout, "graph resume")
    assert re.search(rf"{resume[-1]} .* waiting_human +sign_off", pepe("graph", "runs", "--agent", "assistant").stdout)

    assert pepe(*resume, "yes, print it").stdout == "# Final\n"
    (last,) = (said(body)[0] for body in model.requests[4:])
    assert "DRAFT TWO" in last
    assert "yes, print it" in last

    history = pepe("graph", "inspect", resume[-1]).stdout
    assert re.findall(r"^\[\d\] (\w+)", history, re.MULTILINE) == [*["draft", "verify"] * 2, "sign_off", "publish"]
    assert "assistant: DRAFT TWO" in pepe("traces", re.findall(r"trace: (\w+)", history)[2]).stdout

    weekly = ("--schedule", "0 8 * * 1", "--deliver", "telegram:123456789")
    scheduled = pepe("graph", "schedule", "assistant", "reviewed-article", *weekly)
    assert scheduled.stdout.count("08:00") == 3
    assert "No `pepe serve` is running" in scheduled.stderr


@pytest.mark.slow
def test_the_nightly_report_works_rehearsed_and_under_a_server_by_following_the_hints(pepe, scripted):
    def report(body):
        return "Dearer: " + re.search(r"https://\S+", said(body)[0])[0]

    with instant_answers(FOUND) as url:
        scripted(*[report] * 3, instant_answer_url=url, agents={"assistant": {"auto_approve": ["write_file"]}})
        reports = pepe.home.workspace("default", "assistant") / "reports"
        rehearsal = [*hinted(pepe("graph", "import", NIGHTLY).stderr, "graph run assistant"), "--unattended"]
        refused = pepe(*rehearsal, status=1)
        assert (refused.stdout, reports.exists()) == ("", False)
        pepe(*rehearsal, *hinted(refused.stderr, "graph run --allow")[2:])
        (written,) = reports.iterdir()
        assert re.fullmatch(r"\d{4}-\d\d-\d\d\.md", written.name)
        assert written.read_text() == "Dearer: https://example.com/tea"
        written.unlink()

        due = int(time.time()) // 60 * 60
        nightly = "{0.tm_min} {0.tm_hour} * * *".format(time.gmtime(due))
        added = pepe("graph", "schedule", "assistant", "nightly-report", "--input", "tea", "--schedule", nightly)
        pepe(*hinted(added.stderr.splitlines()[-1], "cron allow"))
        # As if it had been added a minute ago.
        with closing(sqlite3.connect(pepe.home.database)) as database, database:
            database.execute("UPDATE schedules SET next_at = ?", (due,))
        server, _ = start_server(pepe)
        assert '"ok"' in next(line for line in server.stderr if '"schedule ended"' in line)
    assert [path.read_text() for path in reports.iterdir()] == ["Dearer: https://example.com/tea"]
    assert not list(pepe.folder.iterdir())


@pytest.mark.slow
def test_a_terminal_is_asked_at_the_gate_unless_the_run_is_a_rehearsal(pepe, scripted, terminal):
    scripted(*[call("write_file", path="a.txt", content="hi"), "Over."] * 2)
    imported(pepe, {"id": "work", "type": "agent", "prompt": "Write it."})
    file = pepe.home.workspace("default", "assistant") / "a.txt"

    rehearsal = terminal("graph", "run", "assistant", "job", "--unattended", columns=400)
    assert (rehearsal.ended(), file.exists()) == (0, False)
    assert "`pepe graph run --allow write_file`" in rehearsal.text

    attended = terminal("graph", "run", "assistant", "job")
    attended.shows("Choose 1-")
    attended.press("y", ENTER)
    assert (attended.ended(), file.read_text()) == (0, "hi")


@pytest.mark.slow
def test_a_rehearsal_has_the_sandbox_rules_of_a_server(pepe, scripted):
    scripted(sandbox={"backend": "auto"})
    imported(pepe, {"id": "work", "type": "tool", "tool": "bash", "args": {"command": "touch ran"}})
    no_engine = {"DOCKER_HOST": f"unix://{pepe.folder}/none.sock"}
    process = pepe.start("graph", "run", "assistant", "job", "--allow", "bash", "--unattended", env=no_engine)
    assert "accept kernel confinement with" in "".join(process.communicate())
    assert not (pepe.home.workspace("default", "assistant") / "ran").exists()


@pytest.mark.slow
def test_a_run_that_is_interrupted_or_killed_says_so_and_goes_on_with_its_piped_input(pepe, scripted):
    model = scripted(HANG, HANG, "At last.")
    imported(pepe, {"id": "work", "type": "agent", "prompt": "About {{input}}."})
    (topic := pepe.folder / "topic.txt").write_text("chá\r\n", encoding="utf-16", newline="")
    with topic.open("rb") as piped:
        process = pepe.start("graph", "run", "assistant", "job", stdin=piped)
    wait_until(lambda: model.requests)
    process.send_signal(signal.SIGINT)
    resume = hinted(process.communicate()[1], "graph resume")
    assert process.returncode == 130

    process = pepe.start(*resume)
    wait_until(lambda: model.requests[1:])
    process.kill()
    process.wait()
    assert re.search(rf"{resume[-1]} .* running .* its process has died", pepe("graph", "runs").stdout)
    assert pepe(*resume).stdout == "At last.\n"
    assert said(model.requests[2]) == ["About chá."]
