"""database_1.json holds the rows that `pepe chat` stored in a database of version 1."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pepe.protocol.events import ignore
from pepe.supervisor.store.migrations import MIGRATIONS
from pepe.supervisor.turn.conversation import open_session
from pepe.supervisor.turn.request import TurnRequest
from support.rig import said

pytestmark = pytest.mark.anyio

AGENTS = {
    "private": {"id": "a_00000001", "hooks": ["pii_redact"], "tools": ["list_dir"]},
    "long": {"id": "a_00000002", "tools": []},
    "hooked": {"id": "a_00000003", "tools": [], "hooks": ["marks"]},
}


@pytest.fixture
def home(home):
    with closing(sqlite3.connect(home.make(home.database.parent) / "pepe.db")) as database:
        database.executescript(";".join([*MIGRATIONS[0], "PRAGMA user_version = 1"]))
        for table, rows in json.loads(Path(__file__).with_name("database_1.json").read_text()).items():
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        database.commit()
    return home


async def resume(rig, agent):
    rig.configure(agents=AGENTS, projects={"default": {"id": "p_00000001"}})
    rig.services.conversations.clear()
    return await open_session(rig.services, rig.services.file.current().agent(agent), "k")


async def test_its_tokens_keep_their_meanings_before_and_after_a_fresh_start(rig):
    rig.script(*["[EMAIL_1]"] * 2)
    talk = await resume(rig, "private")
    assert talk.journal.record.title == "I am ann@example.com 😀"
    assert (await talk.send(TurnRequest("who"), ignore)).content == "bob@example.com"
    await talk.go_to(6)
    assert (await talk.send(TurnRequest("who"), ignore)).content == "ann@example.com"


async def test_its_summary_goes_on_standing_for_the_old_messages(rig):
    model = rig.script("A", "B")
    for _ in range(2):
        await (talk := await resume(rig, "long")).send(TurnRequest("more"), ignore)
        sent = str(said(model.requests[-1]))
        assert ["THE SUMMARY" in sent, "message-3" in sent, "message-4" in sent] == [True, False, True]
    assert sum(item.text.startswith("message-") for item in (await talk.tree()).branch()) == 6


async def test_what_a_hook_has_seen_is_not_given_to_it_again(rig):
    model = rig.script("A", "B")
    rig.plugin("marks", "redacts = True\ndef hook(stage, text): return f'<{text}>' if stage == 'inbound' else text")
    for prompt in ("two", "three"):
        await (await resume(rig, "hooked")).send(TurnRequest(prompt), ignore)
    assert said(model.requests[-1]) == ["<one>", "ok", "<two>", "A", "<three>"]
