import asyncio
import base64
import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.turn import prompt
from pepe.supervisor.turn.preview import preview
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.web import langfuse as client
from support.threaded import in_thread

pytestmark = pytest.mark.anyio


@pytest.fixture
def system(rig):
    """The system prompt that a turn sends now."""
    rig.script(*["ok"] * 20)
    rig.agent(system_prompt="FROM THE CONFIG")

    async def system(**request):
        await rig.run(**request)
        return rig.model.requests[-1]["messages"][0]["content"]

    return system


@pytest.fixture
def langfuse(rig, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.path, self.headers["Authorization"]))
            if server.reply is None:
                self.rfile.read(1)
                return
            status, body = server.reply
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    with in_thread(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.asked, server.reply = [], (200, {"type": "text", "prompt": "FROM LANGFUSE"})
        monkeypatch.setenv("LANGFUSE_BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("LANGFUSE_PUBLIC_KEY", "pk-lf-1")
        monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-lf-secret")
        monkeypatch.setattr(client, "SECONDS", 30)
        rig.agent(langfuse_prompt="support/the persona")
        yield server


def age_cache(rig, seconds):
    for path in rig.home.cache.iterdir():
        os.utime(path, (time.time() - seconds,) * 2)


async def test_the_parts_come_in_order(rig, system):
    for name in ("IDENTITY.md", "BOOT.md", "MEMORY.md"):
        (rig.workspace / name).write_text(f"TEXT OF {name}")
    skill = rig.home.make(rig.home.root / "skills" / "deploy") / "SKILL.md"
    skill.write_text("---\nname: deploy\ndescription: HOW TO DEPLOY\n---\nTHE STEPS")
    rig.configure(agents={"assistant": {"can_message": ["billing"]}, "billing": {"description": "Refunds"}})
    text = await system()
    parts = [
        "FROM THE CONFIG",
        "OF IDENTITY",
        "OF BOOT",
        "agent assistant",
        "slots",
        "HOW TO DEPLOY",
        "billing: Refunds",
    ]
    assert (found := [text.index(part) for part in parts]) == sorted(found)
    assert "OF MEMORY" not in text
    assert "THE STEPS" not in text


async def test_an_agent_is_not_told_of_tools_that_it_lacks(rig, system):
    rig.agent(tools=[])
    assert not {"docs", "send_to_agent", "workspace/", "<untrusted>"} & set((await system()).split())


@pytest.mark.parametrize("saved", [b"THE\nSOUL\n", b"\xef\xbb\xbfTHE\r\nSOUL\r\n", "THE\r\nSOUL".encode("utf-16")])
async def test_soul_md_replaces_the_persona_however_it_was_saved(rig, system, saved):
    (rig.workspace / "SOUL.md").write_bytes(saved)
    assert (text := await system()).startswith("THE\nSOUL\n\n")
    assert "FROM THE CONFIG" not in text


@pytest.mark.parametrize(
    ("make", "notices"),
    [
        (lambda path: path.write_text(" \n"), 0),
        (lambda path: path.symlink_to("../../../../config.json"), 1),
        (os.mkfifo, 1),
        (lambda path: path.write_bytes(b"PK\x03\x04\0\0\0\xff" * 9), 1),
        (lambda path: path.write_text("x" * (prompt.FILE_BYTES + 1)), 1),
    ],
)
async def test_a_prompt_file_that_cannot_be_used_is_left_out(rig, system, make, notices):
    make(rig.workspace / "SOUL.md")
    assert (await system()).startswith("FROM THE CONFIG\n\n")
    assert ["SOUL.md" in event.text for event in rig.of("notice")] == [True] * notices


async def test_a_later_request_starts_with_the_very_bytes_of_the_one_before(rig, system, monkeypatch):
    rig.configure(timezone="Asia/Tokyo")
    monkeypatch.setattr(time, "time", lambda: 1_800_025_140.0)
    session = SessionState(began_at=time.time())
    first = await rig.run("one", session=session)
    monkeypatch.setattr(time, "time", lambda: 1_800_025_260.0)
    await rig.run("two", session=session, history=json.loads(json.dumps(first.messages)))
    before, after = rig.model.requests
    assert (after["messages"][:2], after["tools"]) == (before["messages"], before["tools"])
    assert "Friday 2027-01-15 at 23:59 (Asia/Tokyo)" in after["messages"][1]["content"]
    assert "Saturday 2027-01-16 at 00:01" in after["messages"][3]["content"]
    assert first.messages[0]["content"] == "one"


async def test_the_nudge_is_a_paragraph_and_skill_learning_is_none(rig, system):
    session = SessionState()
    plain = await system(session=session)
    rig.agent(skill_learning=True)
    assert await system(session=session) == plain
    rig.agent(capability_nudge=True)
    [added] = set((await system(session=session)).split("\n\n")) - set(plain.split("\n\n"))
    assert "one short, natural sentence" in added


@pytest.mark.parametrize("hooks", [[], ["shout"], ["context"], ["pii_redact"]])
async def test_the_preview_is_what_is_sent(rig, system, hooks):
    rig.plugin("shout", "def hook(stage, text): return text.upper()")
    rig.plugin("context", 'def transform_context(messages): return [{"role": "system", "content": "MORE"}, *messages]')
    rig.agent(system_prompt="Refer people to ann@example.com.", hooks=hooks)
    session = SessionState()
    assert (await preview(rig.services, TurnRequest("", session=session))).system == await system(session=session)


async def test_langfuse_outranks_soul_md_and_is_asked_once_in_five_minutes(rig, system, langfuse):
    (rig.workspace / "SOUL.md").write_text("THE SOUL")
    assert all(text.startswith("FROM LANGFUSE\n\n") for text in await asyncio.gather(system(), system(), system()))
    credentials = base64.b64encode(b"pk-lf-1:sk-lf-secret").decode()
    assert langfuse.asked == [("/api/public/v2/prompts/support%2Fthe%20persona", f"Basic {credentials}")]
    langfuse.reply = 200, {"type": "text", "prompt": "EDITED"}
    age_cache(rig, 200)
    assert (await system()).startswith("FROM LANGFUSE")
    age_cache(rig, 301)
    assert (await system()).startswith("EDITED")


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "user", "content": "no"}, {"role": "system", "content": "YES"}],
        [{"type": "placeholder", "name": "history"}, {"role": "user", "content": "YES"}],
    ],
)
async def test_of_a_chat_prompt_the_system_message_or_else_the_first(system, langfuse, messages):
    langfuse.reply = 200, {"type": "chat", "prompt": messages}
    assert (await system()).startswith("YES\n\n")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((404, {}), "status 404"),
        ((200, b"<html>"), "not a prompt"),
        ((200, []), "not a prompt"),
        ((200, {"prompt": None}), "not a prompt"),
        ((200, {"prompt": " "}), "empty"),
        ((200, {"prompt": "x" * (prompt.FILE_BYTES + 1)}), "over 256 KiB"),
    ],
)
async def test_a_failure_gives_the_local_persona_and_is_not_waited_for_again(rig, system, langfuse, reply, cause):
    langfuse.reply = reply
    assert [(await system()).splitlines()[0] for _ in range(2)] == ["FROM THE CONFIG"] * 2
    assert len(langfuse.asked) == 1
    assert cause in rig.of("notice")[0].text
    langfuse.reply = 200, {"prompt": "BACK"}
    age_cache(rig, 31)
    assert (await system()).startswith("BACK")


async def test_a_langfuse_that_hangs_is_given_up(rig, system, langfuse, monkeypatch):
    monkeypatch.setattr(client, "SECONDS", 0.2)
    langfuse.reply = None
    assert (await system()).startswith("FROM THE CONFIG")
    assert "no answer in 0.2 s" in rig.of("notice")[0].text


async def test_without_keys_or_the_setting_langfuse_is_not_asked(rig, system, langfuse, monkeypatch):
    monkeypatch.delenv("LANGFUSE_SECRET_KEY")
    await system()
    rig.agent(langfuse_prompt=None)
    await system()
    [notice] = rig.of("notice")
    assert ("LANGFUSE_SECRET_KEY is not set" in notice.text, langfuse.asked) == (True, [])


async def test_the_docs_tool_lists_and_reads_the_manual_and_nothing_else(rig):
    assert "slots: Slots" in (await rig.tool("docs")).output.splitlines()
    assert (await rig.tool("docs", name="slots.md#failing")).output.startswith("# Slots")
    assert "Did you mean 'slots'" in (await rig.tool("docs", name="slot")).output
    assert (await rig.tool("docs", name="../README")).error
