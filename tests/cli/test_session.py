import json
import sqlite3
import threading
from contextlib import closing

import pytest

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.store.migrations import MIGRATIONS
from support.transcripts import reply, user

SECRET = "tok-4f9a8b7c6d5e4f3a2b1c"


@pytest.mark.slow
def test_a_conversation_is_listed_shown_and_exported_without_its_secrets(pepe, scripted):
    (pepe.folder / "token").write_text(SECRET)
    plugins = {"crm": {"secrets": {"KEY": f"exec:cat {pepe.folder}/token"}}}
    scripted(call("bash", command="cat token"), "Voilà \x1b[2J.", plugins=plugins)
    pepe("chat", "--session", "work", "--allow", "bash", stdin=f"Is it {SECRET}?\n")
    [listed] = pepe.json("session", "list", "--here")
    assert [listed[name] for name in ("key", "agent", "title")] == ["work", "assistant", "Is it [secret]?"]
    shown = pepe("session", "show", "work").stdout
    assert "  > bash\n    command: cat token\n    | [secret]\n" in shown
    assert "Voilà \\x1b[2J." in shown
    assert "> Voilà" in pepe("session", "export", "work", "--format", "md", env={"PYTHONIOENCODING": "ascii"}).stdout
    pepe("session", "export", "work", "--output", "work.jsonl")
    header, *entries = map(json.loads, (pepe.folder / "work.jsonl").read_text().splitlines())
    assert header == {"type": "session", "version": 1, **listed}
    assert [{"type": "entry", **entry} for entry in pepe.json("session", "show", "work")["entries"]] == entries
    assert [entry["text"] for entry in entries] == ["Is it [secret]?", "", "[secret]", "Voilà \x1b[2J."]


@pytest.mark.slow
def test_removal_needs_a_yes_and_waits_for_no_turn(pepe, scripted, terminal):
    asked, go_on = threading.Event(), threading.Event()
    scripted(lambda body: (asked.set(), go_on.wait(60), "Done.")[-1])
    (pepe.folder / "lines").write_text("Hi\n")
    with open(pepe.folder / "lines") as lines:
        chat = pepe.start("chat", "--session", "work", stdin=lines)
    assert asked.wait(60)
    assert "A turn is running" in pepe("session", "remove", "work", "--yes", status=2).stderr
    go_on.set()
    chat.communicate()
    assert "add --yes" in pepe("session", "remove", "work", status=2).stderr
    asking = terminal("session", "remove", "work", columns=200)
    asking.shows("with all its branches?")
    asking.press("y\r")
    asking.shows("The traces of its runs stay")
    assert pepe.json("session", "list") == []
    assert pepe.json("traces")[0]["prompt"] == "Hi"


def test_a_released_versions_session_of_a_removed_agent_is_read(pepe):
    pepe.home.make(pepe.home.database.parent)
    first = "x" * 65 + f" {SECRET} and on"
    state = {"began_at": 1, "triaged": False, "model": None, "summary": {}, "vault": {"values": {}, "reserved": []}}
    entries = [(1, None, "message", user(first)), (2, 1, "message", reply("Old.")), (3, 2, "state", state)]
    with closing(sqlite3.connect(pepe.home.database)) as database, database:
        for statement in (*MIGRATIONS[0], "PRAGMA user_version = 1"):
            database.execute(statement)
        database.execute(
            "INSERT INTO sessions VALUES (?, 'p_1', 'a_1', 'old', NULL, ?, 1)", ("ab" * 16, json.dumps(state))
        )
        rows = [("ab" * 16, id_, parent, kind, json.dumps(data)) for id_, parent, kind, data in entries]
        database.executemany("INSERT INTO session_entries VALUES (?, ?, ?, 1, ?, ?)", rows)
    env = {"CRM_TOKEN": SECRET}
    [listed] = pepe.json("session", "list", env=env)
    assert (listed["agent"], listed["title"]) == ("agent (removed, a_1)", first.replace(SECRET, "[secret]"))
    outline = pepe("session", "show", "ab" * 6, "--tree", env=env).stdout.splitlines()
    assert (len(outline), outline[-1]) == (3, "|  2 assistant: Old.")
