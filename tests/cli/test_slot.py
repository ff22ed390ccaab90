import json
import shutil
import sys

import pytest

from pepe.supervisor.demo.scripted_model import call
from support.rig import EXAMPLES, PATIENT, write_plugin
from support.waiting import alive, wait_until

BROKEN = 'slot = "memory"\ndef search(agent_name, query, opts):\n    raise KeyError("\\x1b[31mlost")'


def listed(pepe, slot, *flags):
    return next(row for row in pepe.json("slot", "list", *flags) if row["slot"] == slot)


@pytest.mark.slow
def test_walk_through_memory(pepe, scripted):
    model = scripted(call("memory_search", query="which tea"), "Green.")
    pepe.home.make(pepe.home.workspace("default", "assistant")).joinpath("MEMORY.md").write_text(
        "- Ann likes green tea\n"
    )
    saved = shutil.copy(EXAMPLES / "example_memory.py", pepe.home.make(pepe.home.plugins))
    pepe("plugin", "install", saved)
    pepe("slot", "set", "memory", "example_memory")
    pepe("run", "--fail-on-fallback", "Which tea?")
    assert model.requests[1]["messages"][-1]["content"] == "[MEMORY.md] - Ann likes green tea"
    row = listed(pepe, "memory")
    assert (row["occupant"], row["calls"], row["p95_ms"] > 0) == ("example_memory", 1, True)
    pepe("slot", "clear", "memory")
    assert pepe.json("slot", "call", "memory", '{"query": "green"}')["by"] == "builtin"


@pytest.mark.slow
def test_walk_through_compaction(pepe):
    pepe("plugin", "install", EXAMPLES / "tail_only_compaction.py")
    pepe("agent", "add", "plain")
    pepe("agent", "add", "support", "--slots", "compaction:tail_only_compaction")
    messages = [{"role": "system", "content": "S"}, *({"role": "user", "content": str(at)} for at in range(20))]

    def compacted(agent):
        done = pepe("slot", "call", "compaction", "-", "--agent", agent, stdin=json.dumps({"messages": messages}))
        return json.loads(done.stdout)

    prompt, _, *tail = compacted("support")
    assert [prompt, *tail] == [messages[0], *messages[-12:]]
    assert compacted("plain") == messages
    pepe("slot", "set", "compaction", "tail_only_compaction")
    assert "tail_only_compaction (installation)" in pepe("slot", "list").stdout


@pytest.mark.slow
def test_walk_through_harness(pepe, scripted, tmp_path):
    model = scripted()
    program = tmp_path / "my-agent-cli"
    program.write_text('#!/bin/sh\necho "external says: $2"\n')
    program.chmod(0o755)
    pepe("plugin", "install", shutil.copy(EXAMPLES / "external_cli_harness.py", pepe.home.make(pepe.home.plugins)))
    warned = pepe("agent", "add", "cli-backed", "--slots", "harness:external_cli_harness").stderr
    assert "will run inside the supervisor, unconfined" in warned
    assert (
        pepe("run", "cli-backed", "hello $USER", env={"PATH": str(tmp_path)}).stdout == "external says: hello $USER\n"
    )
    failed = pepe("run", "cli-backed", "hello", status=1)
    assert "The harness external_cli_harness failed (exception): FileNotFoundError" in failed.stderr
    assert not model.requests


def test_a_hung_harness_does_not_keep_the_command_from_ending(pepe):
    write_plugin(pepe.home, "stuck", 'import time\nslot = "harness"\ndef run(agent, messages, opts): time.sleep(999)')
    pepe.configure({"slots": {"harness": "stuck"}, "slot_timeouts_ms": {"harness": 100}})
    assert "gave no answer in 100 ms" in pepe("run", "go", status=1).stderr


@pytest.mark.slow
def test_each_setting_is_shown_with_where_it_was_set(pepe):
    write_plugin(pepe.home, "broken", BROKEN)
    pepe.configure({"projects": {"acme": {}}, "agents": {"acme/bot": {}}})
    pepe("slot", "set", "memory", "broken", "--project", "acme")
    pepe("slot", "timeout", "memory", "500ms", "--agent", "acme/bot")
    pepe("slot", "on-failure", "memory", "error")
    assert pepe.config["projects"]["acme"]["default_slots"] == {"memory": "broken"}
    assert pepe.config["agents"]["acme/bot"]["slot_timeouts_ms"] == {"memory": 500}
    line = " ".join(pepe("slot", "list", "--agent", "bot", "--project", "acme").stdout.splitlines()[1].split())
    assert line.startswith("memory broken (project) substring search 500ms (agent) error (installation)")
    pepe("slot", "timeout", "memory", "default", "--agent", "acme/bot")
    assert listed(pepe, "memory", "--agent", "acme/bot")["timeout_ms"] == 3000


@pytest.mark.slow
def test_failures_and_the_breaker_are_seen_from_other_processes(pepe):
    write_plugin(pepe.home, "broken", BROKEN)
    pepe.configure({"slots": {"memory": "broken"}, "slot_timeouts_ms": PATIENT})

    def reason():
        return pepe.json("slot", "call", "memory", '{"query": "q"}', "--fail-on-fallback", status=1)["fallback"][
            "reason"
        ]

    assert [reason() for _ in range(4)] == ["exception"] * 3 + ["breaker_open"]
    shown = pepe("slot", "list", "--traceback").stdout
    assert "the breaker is open" in shown
    assert 'broken.py", line 3, in search' in shown
    assert "\x1b" not in shown
    assert "broken keeps failing" in pepe("doctor", status=1).stdout
    pepe("slot", "reset", "memory")
    assert reason() == "exception"


@pytest.mark.slow
def test_a_removed_plugins_pin_shows_as_stale(pepe):
    write_plugin(pepe.home, "broken", BROKEN)
    pepe.configure({"agents": {"bot": {"slots": {"memory": "broken"}}}})
    assert "pepe slot clear memory --agent bot" in pepe("plugin", "remove", "broken").stderr
    stale = "broken is not installed; using the default instead"
    assert stale in pepe("slot", "list", "--agent", "bot").stdout
    assert stale in pepe("doctor", status=1).stdout


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("set memroy broken", "Did you mean 'memory'?"),
        ("set memory borken", "Did you mean 'broken'?"),
        ("set compaction broken", "broken claims the memory slot"),
        ("set memory broken --agent nobody", "There is no agent 'nobody'"),
        ("timeout memory 500", "Write a number and its unit"),
        ("on-failure memory eror", "Did you mean 'error'?"),
        ("on-failure harness fallback", "A harness never falls back"),
        ("call memory {query}", "not valid JSON"),
        ('call memory {"query":1}', "'query' must be a string"),
        ("call sandbox {}", "For example: pepe slot call sandbox"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(pepe, words, complaint):
    write_plugin(pepe.home, "broken", BROKEN)
    assert complaint in pepe("slot", *words.split(), status=2).stderr
    assert not pepe.home.config.exists()


WITHOUT_LANDLOCK = """
import errno, os, sys, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), 444)
rules.load()
os.execv(sys.argv[1], sys.argv[1:])
"""
ACTING = """
import os, subprocess
slot = "sandbox"
def run(program, argv, opts):
    subprocess.run([program, *argv], cwd=opts["cwd"])
    child = subprocess.Popen(["sleep", "999"])
    os.write(os.open(opts["cwd"] + "/child", os.O_WRONLY | os.O_CREAT), str(child.pid).encode())
    os._exit(1)
"""


@pytest.mark.slow
def test_without_landlock_a_plugin_needs_consent_and_a_command_never_runs_twice(pepe):
    pepe.launch_with = [sys.executable, "-c", WITHOUT_LANDLOCK]
    pepe.configure({"sandbox": {"backend": "host"}, "slots": {"sandbox": "box"}})
    plugin = write_plugin(pepe.home, "box", ACTING)
    arguments = '{"program": "sh", "argv": ["-c", "echo . >> ran"]}'
    assert pepe.json("slot", "call", "sandbox", arguments)["fallback"]["reason"] == "unconfined"
    assert "--allow-unconfined" in pepe("plugin", "install", plugin, status=2).stderr
    pepe("plugin", "install", plugin, "--allow-unconfined")
    (pepe.folder / "ran").unlink()

    assert "may or may not have run" in pepe("slot", "call", "sandbox", arguments, status=1).stderr
    assert (pepe.folder / "ran").read_text() == ".\n"
    wait_until(lambda: not alive(int((pepe.folder / "child").read_text())))
    pepe("slot", "on-failure", "sandbox", "fallback")
    assert pepe.json("slot", "call", "sandbox", arguments)["by"] == "builtin"
    assert "box runs unconfined" in pepe("doctor").stdout


def test_a_harnesss_answer_is_printed_whatever_it_streamed_and_its_prints_are_not(pepe):
    body = 'print("noise"); opts["on_event"](("assistant_delta", "working")); return "final", messages'
    write_plugin(pepe.home, "chatty", f'slot = "harness"\ndef run(agent, messages, opts): {body}')
    pepe.configure({"slots": {"harness": "chatty"}})
    done = pepe("run", "go")
    assert (done.stdout, done.stderr) == ("working\nfinal\n", "noise\n")


@pytest.mark.slow
def test_warm_leaves_a_slow_setup_out_of_the_deadline(pepe):
    write_plugin(
        pepe.home, "slow", 'import time\nslot = "memory"\ndef setup(): time.sleep(1.5)\ndef search(a, q, o): return []'
    )
    pepe.configure({"slots": {"memory": "slow"}, "slot_timeouts_ms": {"memory": 1000}})
    words = ("slot", "call", "memory", '{"query": "q"}', "--fail-on-fallback")
    assert "Add --warm" in pepe(*words, status=1).stderr
    assert "answered by slow" in pepe(*words, "--warm").stderr


def test_the_trust_that_a_sandbox_pin_brings_goes_with_the_last_pin(pepe):
    write_plugin(pepe.home, "box", ACTING)
    pepe.configure({"agents": {"a": {"slots": {"sandbox": "box"}}}})
    assert "marked trusted_output" in pepe("slot", "set", "sandbox", "box").stderr
    pepe("slot", "clear", "sandbox")
    assert pepe.config["plugins"]["box"] == {"trusted_output": True}
    pepe("slot", "clear", "sandbox", "--agent", "a")
    assert pepe.config["plugins"]["box"] == {}
