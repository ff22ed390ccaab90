import json
import os
import pty
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from pepe.supervisor.demo.scripted_model import Raw, Status, call, chunk, sse
from support.rig import EXAMPLES, untimed, write_plugin
from support.terminal import ENTER
from support.waiting import wait_until

SKILL = "---\nname: tidy\ndescription: How to tidy up\n---\nList, then read."


def said(body):
    return [untimed(message["content"]) for message in body["messages"][1:]]


def with_models(pepe, *names, **entry):
    config = pepe.config
    config["models"] |= {name: {**config["models"]["main"], "model": name, **entry} for name in names}
    pepe.configure(config)


@contextmanager
def console(pepe, *arguments):
    """Gives `type_`, which waits for a prompt, answers it, and returns what was shown before."""
    ours, theirs = pty.openpty()
    process = pepe.start("chat", *arguments, stdin=theirs, stderr=theirs, env={"TERM": "dumb"})
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:

        def type_(prompt, typed):
            seen = b""
            while not seen.endswith(prompt.encode()):
                seen += terminal.read(4096)
            terminal.write(typed.encode())
            return seen.decode()

        yield type_
        type_("you> ", "\x04")
        process.communicate()
        assert process.returncode == 0


def test_context_carries_over_and_a_key_resumes_or_separates(pepe, scripted):
    model = scripted(*"ABCDE")
    assert pepe("chat", "assistant", "--session", "k", stdin="\ufeffone\r\n\ntwo").stdout == "A\nB\n"
    pepe("chat", "--session", "other", stdin="apart\n/exit\nunsent\n")
    pepe("chat", "--session", "k", stdin="three\n/new\n /four\n")
    assert [said(body) for body in model.requests[2:]] == [["apart"], ["one", "A", "two", "B", "three"], [" /four"]]
    assert model.requests[3]["messages"][:4] == model.requests[1]["messages"]


@pytest.mark.slow
def test_messages_from_a_file_in_utf_16(pepe, scripted):
    model = scripted("A", "B")
    (pepe.folder / "lines").write_text("olá\r\ntwo\r\n", encoding="utf-16")
    with open(pepe.folder / "lines") as file:
        assert pepe.start("chat", stdin=file).communicate()[0] == "A\nB\n"
    assert said(model.requests[1]) == ["olá", "A", "two"]


def test_triage_and_redaction_hold_for_the_whole_session(pepe, scripted):
    agent = {"model": "main", "triage_model": "sorter", "simple_model": "cheap", "hooks": ["pii_redact"]}
    model = scripted("SIMPLE", "Hello [EMAIL_1]", "[EMAIL_1] and [EMAIL_2]", agents={"assistant": agent})
    with_models(pepe, "sorter", "cheap")
    pepe("chat", "--session", "k", stdin="I am ann@example.com")
    assert pepe("chat", "--session", "k", stdin="Add bob@example.com").stdout == "ann@example.com and bob@example.com\n"
    assert [body["model"] for body in model.requests] == ["sorter", "cheap", "cheap"]
    assert "@example.com" not in str(model.requests)


def test_micro_compaction_folds_one_exchange_a_turn_also_after_a_resume(pepe, scripted):
    def step(body):
        return "SUMMARY" if body["messages"][0]["content"].startswith("You condense") else "ok"

    model = scripted(*[step] * 40, agents={"support": {"tools": [], "micro_compaction": True}})
    with_models(pepe, "main", context_window=4000)
    messages = [f"message-{number} {'word ' * 200}" for number in range(13)]
    pepe("chat", "--session", "k", stdin="\n".join(messages[:-1]))
    pepe("chat", "--session", "k", stdin=messages[-1])
    folds = [said(body)[0] for body in model.requests if step(body) == "SUMMARY"]
    assert [(text.count("message-"), f"message-{at} " in text) for at, text in enumerate(folds)] == [(1, True)] * len(
        folds
    )
    assert len(folds) > 2
    assert [step(body) for body in model.requests[-2:]] == ["SUMMARY", "ok"]


def test_a_session_follows_a_rename_until_the_agent_ends_it(pepe, scripted):
    steps = call("rename_agent", new_name="scout"), "A", call("end_session"), "B", "C"
    model = scripted(*steps, agents={"assistant": {"auto_approve": ["*"]}})
    pepe("chat", "--session", "k", stdin="one\ntwo\n")
    assert "agent scout" in model.requests[2]["messages"][0]["content"]
    assert said(model.requests[2])[0] == "one"
    pepe("chat", "scout", "--session", "k", stdin="three\n")
    assert said(model.requests[-1]) == ["three"]


def test_a_key_opens_no_session_of_another_project_or_of_a_namesake(pepe, scripted):
    model = scripted(*"ABC", projects={"acme": {}}, agents={"bot": {}, "acme/bot": {}})
    pepe("chat", "bot", "--session", "k", stdin="private")
    pepe("chat", "acme/bot", "--session", "k", stdin="tenant")
    pepe("agent", "remove", "bot")
    pepe("agent", "add", "bot")
    pepe("chat", "bot", "--session", "k", stdin="namesake")
    assert [said(body) for body in model.requests] == [["private"], ["tenant"], ["namesake"]]


@pytest.mark.slow
def test_two_chats_share_a_session_and_a_turn_waits_for_the_other(pepe, scripted):
    model = scripted(Raw(sse(chunk(content="Half")), then="hang"), "B")
    first = pepe.start("chat", "--session", "k", stdin=subprocess.PIPE)
    first.stdin.write("one\n")
    first.stdin.flush()
    wait_until(lambda: model.requests)
    second = pepe.start("chat", "--session", "k", stdin=subprocess.PIPE)
    second.stdin.write("two\n")
    second.stdin.flush()
    next(line for line in second.stderr if "Waiting for a turn" in line)
    assert len(model.requests) == 1
    first.kill()
    assert second.communicate()[0] == "B\n"
    assert " ".join(said(model.requests[-1])).split() == ["one", "two"]


def test_continue_takes_the_latest_session_of_this_folder(pepe, scripted):
    model = scripted(*"ABCDE", agents={"first": {}, "second": {}})
    assert "no session" in pepe("chat", "-c", stdin="one").stderr
    left = pepe("chat", "second", "--session", "my key", stdin="two").stderr
    assert left.endswith("To resume: pepe chat second --session 'my key'\n")
    here, pepe.folder = pepe.folder, pepe.folder / "elsewhere"
    pepe.folder.mkdir()
    pepe("chat", "-c", stdin="apart")
    pepe.folder = here
    pepe("chat", "--continue", stdin="three")
    pepe("chat", "first", "-c", stdin="four")
    assert [said(body) for body in model.requests[2:]] == [["apart"], ["two", "B", "three"], ["one", "A", "four"]]


@pytest.mark.slow
def test_commands_by_line_print_only_answers_and_load_no_console(pepe, scripted):
    model = scripted(*"ABC")
    typed = "one\ntwo\n/help\n/usage\n/model\n/tree\n/tree 3\n!!echo $((6*7))\n/etc/hosts\n/quit\nunsent"
    done = pepe("chat", stdin=typed, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (done.stdout, said(model.requests[-1])) == ("A\nB\nC\n", ["one", "A", "/etc/hosts"])
    for shown in ("/followup MESSAGE", "this session", "Choose with /model NAME", "#3 you: two", "| two", "| 42"):
        assert shown in done.stderr
    loaded = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert loaded & {"pepe", "rich", "prompt_toolkit"} == {"pepe"}


@pytest.mark.slow
def test_a_fork_at_a_terminal_and_the_way_back_to_it(pepe, scripted, terminal):
    model = scripted("First answer", "Second answer", "Third answer", "D")
    screen = terminal("chat")
    for message, answer in (("one", "First answer"), ("two", "Second answer")):
        screen.enter(message)
        screen.shows(answer)
    screen.until(lambda: "Esc aborts" not in screen.screen)
    screen.enter("/fork")
    screen.answer(ENTER)
    screen.holds("two")
    screen.enter(" and a half")
    screen.shows("Third answer")
    screen.enter("/exit")
    assert screen.ended() == 0
    pepe(*shlex.split(screen.text.partition("To resume: pepe ")[2]), stdin="three")
    assert said(model.requests[-1]) == ["one", "First answer", "two and a half", "Third answer", "three"]


@pytest.mark.parametrize(
    ("arguments", "typed", "status", "complaint"),
    [
        (("--session", " "), "hi", 2, "printable"),
        ((), "/nwe\nhi", 2, "Did you mean '/new'"),
        (("-c", "--session", "k"), "hi", 2, "only one"),
        ((), "/exit now", 2, "takes nothing after it"),
        (("--model", "mian"), "", 2, "'main'"),
        ((), "hi\nunsent", 1, "the model is away"),
    ],
)
def test_an_error_ends_a_script(pepe, scripted, arguments, typed, status, complaint):
    model = scripted(Status(400, "the model is away"))
    assert complaint in pepe("chat", *arguments, stdin=typed, status=status).stderr
    assert len(model.requests) == (status == 1)


@pytest.mark.slow
def test_a_person_goes_on_after_an_error_and_a_session_grant_ends_with_the_process(pepe, scripted):
    touch = [call("write_file", path=name, content="x") for name in "abc"]
    model = scripted(Status(400, "the model is away"), touch[0], "A", touch[1], "B", touch[2], "C")
    with console(pepe, "--session", "k") as type_:
        type_("you> ", "lost\n")
        assert "the model is away" in type_("you> ", "one\n")
        type_("Choose 1-4: ", "2\n")
        type_("you> ", "two\n")
    pepe("chat", "--session", "k", stdin="three")
    assert sorted(os.listdir(pepe.folder)) == ["a", "b"]
    assert said(model.requests[-1])[0] == "one"


@pytest.mark.slow
def test_an_agent_offers_a_skill_and_saves_it_after_a_yes(pepe, scripted):
    (pepe.folder / "a").write_text("text")
    work = [call("list_dir"), call("read_file", path="a"), call("list_dir", path="shared/"), call("docs")]
    save = call("write_file", path="skills/tidy/SKILL.md", content=SKILL)
    agent = {"skill_learning": True, "auto_approve": ["*"]}
    model = scripted(work, "Shall I save this?", save, "Saved.", "ok", agents={"ops": agent})
    with console(pepe, "ops") as type_:
        type_("you> ", "Tidy up\n")
        type_("you> ", "Yes\n")
        type_("Choose 1-2: ", "1\n")
        type_("you> ", "Thanks\n")
    assert ["offers to save it" in str(body) for body in model.requests] == [False, True, False, False, False]
    assert "How to tidy up" in model.requests[-1]["messages"][0]["content"]


@pytest.mark.slow
def test_models_step_down_as_the_money_runs_out(pepe, scripted):
    model = scripted(*["ok"] * 9, agents={"assistant": {"tools": []}})
    # Each answer is one token, and so costs 1.
    with_models(pepe, "main", "small", input_price=0, output_price=1e6)
    pepe("project", "set", "default", "--budget", "4", "--budget-alert-at", "0.5")
    pepe("plugin", "install", EXAMPLES / "budget_models.py")
    pepe("plugin", "config", "budget_models", "--set", "low_compute=small")
    pepe("slot", "set", "model_select", "budget_models")
    pepe("slot", "timeout", "model_select", "30s")
    assert "reached its monthly budget" in pepe("chat", stdin="hi\n" * 9, status=1).stderr
    assert [body["model"] for body in model.requests] == ["main", "main", "small", "small"]


def test_a_space_sends_even_a_known_command(pepe, scripted):
    model = scripted("A", "B")
    pepe("chat", stdin=" /new\n /exit\n")
    assert said(model.requests[-1]) == [" /new", "A", " /exit"]


@pytest.mark.slow
def test_utf_16_through_a_pipe(pepe, scripted):
    model = scripted("A", "B")
    reader, writer = os.pipe()
    os.write(writer, "olá\ntwo\n".encode("utf-16"))
    os.close(writer)
    with open(reader) as pipe:
        assert pepe.start("chat", stdin=pipe).communicate()[0] == "A\nB\n"
    assert said(model.requests[1]) == ["olá", "A", "two"]


@pytest.mark.slow
@pytest.mark.parametrize(("closed", "status", "answer"), [("<&-", 2, ""), ("2>&-", 0, "A\n")])
def test_a_closed_stream(pepe, scripted, closed, status, answer):
    scripted("A")
    command = ["sh", "-c", f'exec "$0" chat {closed}', Path(sys.executable).with_name("pepe")]
    done = subprocess.run(command, input="hi", capture_output=True, text=True, cwd=pepe.folder, timeout=60, check=False)
    assert (done.returncode, done.stdout) == (status, answer)


@pytest.mark.slow
def test_a_paste_is_one_message_and_a_line_that_the_terminal_cut_is_not_sent(pepe, scripted):
    model = scripted("A", "B")
    with console(pepe) as type_:
        type_("you> ", "one\n/new\n\ntwo\n")
        type_("you> ", "x" * 4200 + "\n")
        assert "nothing was sent" in type_("you> ", "three\n")
    assert said(model.requests[-1]) == ["one\n/new\n\ntwo", "A", "three"]


@pytest.mark.slow
def test_a_chat_ends_when_its_agent_is_removed(pepe, scripted):
    model = scripted(agents={"other": {}, "bot": {}})
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs) as terminal:
        process = pepe.start("chat", "bot", stdin=terminal)
        process.stderr.readline()
        pepe("agent", "remove", "bot")
        keyboard.write(b"hi\n")
        assert "The agent bot was removed" in process.communicate(timeout=60)[1]
    assert (process.returncode, model.requests) == (2, [])


def test_the_verdict_on_a_lost_first_message_is_lost_with_it(pepe, scripted):
    agent = {"model": "main", "triage_model": "sorter", "simple_model": "cheap"}
    model = scripted("SIMPLE", Status(400, "away"), "COMPLEX", "A", agents={"assistant": agent})
    with_models(pepe, "sorter", "cheap")
    pepe("chat", "--session", "k", stdin="hi", status=1)
    pepe("chat", "--session", "k", stdin="something hard")
    assert [body["model"] for body in model.requests] == ["sorter", "cheap", "sorter", "scripted"]


@pytest.mark.slow
def test_a_redacting_hook_gets_each_text_once_across_resumes(pepe, scripted, home):
    model = scripted(*"ABC", agents={"assistant": {}})
    write_plugin(
        home, "marks", "redacts = True\ndef hook(stage, text): return f'<{text}>' if stage == 'inbound' else text"
    )
    pepe("chat", "--session", "k", stdin="one")
    pepe("agent", "set", "assistant", "hooks", "marks")
    pepe("chat", "--session", "k", stdin="two")
    pepe("chat", "--session", "k", stdin="three")
    assert said(model.requests[-1]) == ["<one>", "<A>", "<two>", "B", "<three>"]


def test_starting_afresh_keeps_what_the_old_tokens_stood_for(pepe, scripted):
    scripted("Hello [EMAIL_1]", "Hello [EMAIL_1]", agents={"assistant": {"hooks": ["pii_redact"]}})
    said_back = pepe("chat", stdin="/new\nann@example.com\n/new\nbob@example.com").stdout
    assert said_back == "Hello ann@example.com\nHello bob@example.com\n"
    with closing(sqlite3.connect(pepe.home.database)) as database:
        [(parent, state)] = database.execute("SELECT parent, data FROM session_entries WHERE kind = 'state'")
    assert (parent, json.loads(state)["vault"]["values"]["[EMAIL_1]"]["text"]) == (2, "ann@example.com")
