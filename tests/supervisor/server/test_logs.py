import json
import logging
import os
import pty
import re
import signal
import sys
import threading

import httpx
import pytest

from pepe.supervisor.demo.scripted_model import ScriptedModel, Status
from pepe.supervisor.server.monitoring import log_writer
from pepe.supervisor.server.monitoring.log_format import LogFormat
from pepe.supervisor.server.monitoring.log_writer import LogWriter
from support.metrics import Scraped
from support.rig import ROOT, write_plugin
from support.serving import hurried, start_server
from support.storage import sql
from support.waiting import wait_until

KEY = "sk-the-models-key-1234"
PRIVATE = "my private words"
NOISY = f"""
    import asyncio, logging, threading, warnings
    slot = "harness"
    def fail(text):
        raise ValueError(text)
    def run(agent, messages, opts):
        text = messages[-1]["content"]
        print("printed {KEY}", flush=True)
        warnings.warn("an old way")
        logging.getLogger("library").error("cannot parse %s", text)
        thread = threading.Thread(target=fail, args=(text,))
        thread.start()
        thread.join()
        loop = asyncio.new_event_loop()
        loop.call_soon(fail, text[:16])
        loop.run_until_complete(asyncio.sleep(0))
        loop.close()
        return "fine", messages
"""


def ask(url, agent, **options):
    body = {"model": agent, "user": PRIVATE, "messages": [{"role": "user", "content": PRIVATE}]}
    return httpx.post(f"{url}/v1/chat/completions?q=hidden", json=body, trust_env=False, verify=False, **options)


@pytest.mark.slow
def test_every_line_is_json_and_holds_no_secret_or_message(pepe):
    echo = {"error": {"message": f"{PRIVATE} {KEY}"}}
    with ScriptedModel(lambda body: Status(503, echo)) as main, ScriptedModel(["hi", Status(400, echo)]) as spare:
        write_plugin(pepe.home, "noisy", NOISY)
        models = {
            "main": {"base_url": main.base_url, "model": "m", "api_key": KEY, "fallbacks": ["spare"]},
            "spare": {"base_url": spare.base_url, "model": "m"},
        }
        agents = {"plain": {}, "loud": {"slots": {"harness": "noisy"}}}
        document = {"default_model": "main", "server": {"log_level": "debug"}, "colour": 1}
        pepe.configure({"models": models, "agents": agents, **document})
        token = pepe.json("token", "add")["token"]
        process, url = start_server(pepe)
        headers = {"Authorization": f"Bearer {token}"}
        assert [ask(url, agent, headers=headers).is_success for agent in ("plain", "loud", "plain")] == [1, 1, 0]
        httpx.get(f"{url}/{token}", trust_env=False, verify=False)
        process.send_signal(signal.SIGTERM)
        _, stderr = process.communicate()

    assert not [word for word in (KEY, PRIVATE, token, "hidden") if word in stderr]
    lines = [json.loads(line) for line in stderr.splitlines()]

    def said(message):
        return [line for line in lines if line["message"] == message]

    assert said("listening")[0]["url"] == url
    assert said("stopped")
    answered, _, failed = said("turn ended")
    assert answered.items() >= {"agent": "plain", "source": "api", "outcome": "ok", "output_tokens": 1}.items()
    assert failed.items() >= {"level": "error", "status": 400}.items()
    assert failed["error"].startswith("Model")
    assert said("failover")[0].items() >= {"run_id": answered["run_id"], "to": "spare", "status": 503}.items()
    assert [line["run_id"] for line in said("request")[:3]] == [line["run_id"] for line in said("turn ended")]
    assert answered["run_id"] in pepe("traces").stdout
    assert [(line["path"], line["status"]) for line in said("request")[::3]] == [
        ("/v1/chat/completions", 200),
        ("/[secret]", 401),
    ]
    assert said("output")[0]["detail"] == "printed [secret]"
    assert [any(word in line["detail"] for line in said("warning")) for word in ("colour", "an old way")] == [1, 1]
    assert said("cannot parse ...")
    assert said("internal error")[0]["traceback"][-1] == said("Exception in callback fail")[0]["error"] == "ValueError"


@pytest.mark.anyio
@pytest.mark.parametrize(("table", "message"), [("traces", "turn ended"), ("sessions", "a turn failed")])
async def test_the_log_says_once_why_a_turn_failed_that_has_no_trace(rig, served, caplog, table, message):
    rig.script("a", "b")
    assert (await served.ask()).is_success
    sql(rig.home, f"ALTER TABLE {table} RENAME TO lost")

    assert (await served.ask(user="ana")).status_code == 503

    (line,) = [record for record in caplog.records if record.levelname == "ERROR"]
    assert (line.message, line.project) == (message, "default")
    assert f"no such table: {table}" in line.detail


def test_the_manual_names_every_message():
    page = (ROOT / "docs/monitoring.md").read_text()
    source = "".join(path.read_text() for folder in ("cli", "supervisor") for path in (ROOT / folder).rglob("*.py"))
    messages = re.findall(r'\b_?log(?:\.[a-z]+)?\((?:[^"\n]*logging\.[^"\n]*, )?"([^"]+)"', source)
    assert {"pruned", "fallback", "a socket was closed"} <= set(messages)
    assert [message for message in messages if f"`{message}`" not in page] == []


@pytest.mark.slow
@pytest.mark.parametrize("stderr", ["unread", "full", "closed"])
def test_a_stderr_that_takes_nothing_stalls_nothing(pepe, stderr):
    redirect = {"unread": "", "full": "2>/dev/full", "closed": "2>&-"}[stderr]
    pepe.launch_with = [
        "sh",
        "-c",
        f'exec "$@" {redirect}',
        "-",
        *hurried("monitoring.log_writer", _LAST_WORDS_SECONDS=0.05),
    ]
    process, url = start_server(pepe)
    with httpx.Client(base_url=url, trust_env=False, verify=False) as client:
        for _ in range(100):  # more than a pipe holds
            assert client.get("/" + "x" * 1000, headers={"Connection": "close"}).status_code == 404
        if stderr == "full":
            wait_until(lambda: Scraped(client.get("/metrics"))("pepe_log_lines_dropped_total") >= 100)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0


@pytest.mark.slow
def test_a_terminal_gets_text(pepe):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as stderr:
        _, url = start_server(pepe, stderr=stderr)
        line = next(line for line in screen if b"listening" in line)
    assert line.decode().split()[1:] == ["info", "listening", f"url={url}"]


def test_a_backlog_is_bounded_and_its_loss_is_told(monkeypatch):
    monkeypatch.setattr(log_writer, "BACKLOG_BYTES", 100_000)
    reading, writing = os.pipe()
    writer, read = LogWriter(writing, lambda count: b"lost %d\n" % count), []
    for _ in range(1000):
        writer.add(b"x" * 999 + b"\n")
    assert writer.dropped > 800

    with open(reading, "rb") as pipe:
        reader = threading.Thread(target=lambda: read.extend(pipe))
        reader.start()
        writer.close()
        os.close(writing)
        reader.join()

    told = [int(line.split()[1]) for line in read if line.startswith(b"lost")]
    assert sum(told) == writer.dropped == 1000 - (len(read) - len(told))


@pytest.mark.parametrize("readable", [False, True])
def test_a_field_cannot_forge_a_line_and_no_cause_speaks(readable):
    try:
        try:
            raise KeyError(PRIVATE)
        except KeyError as error:
            raise ValueError(PRIVATE) from error
    except ValueError:
        fields = {"name": "pepe.server", "msg": "m", "levelname": "ERROR", "exc_info": sys.exc_info()}
    form = LogFormat(readable=readable)

    line = form.line(logging.makeLogRecord(fields))
    assert b"KeyError" in line
    assert PRIVATE.encode() not in line
    line = form.line(logging.makeLogRecord({**fields, "exc_info": None, "path": "/\n\x1b[2J\ud800"}))
    assert (line.count(b"\n"), line.count(b"\x1b")) == (1, 0)
