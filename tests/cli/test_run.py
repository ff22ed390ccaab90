import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from pepe.supervisor.demo.scripted_model import Raw, ScriptedModel, call, chunk, sse
from support.engine import containers_of
from support.rig import PATIENT, untimed, write_plugin
from support.waiting import alive, descendants, wait_until

SPINNING = """
import signal
slot = "memory"
def search(agent_name, query, opts, ctx):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    (ctx.data_dir / "spinning").touch()
    while True:
        pass
"""


def test_the_answer_goes_to_stdout_and_the_rest_to_stderr(pepe, scripted):
    (pepe.folder / "notes.txt").touch()
    model = scripted(call("list_dir"), "One file.\x1b]0;title\x07")
    done = pepe("run", "What is here?")
    assert done.stdout == "One file.\\x1b]0;title\\x07\n"
    assert "> list_dir {}" in done.stderr
    assert "notes.txt" in model.requests[1]["messages"][-1]["content"]
    [trace] = pepe.json("traces")
    assert (trace["prompt"], trace["outcome"]) == ("What is here?", "ok")
    replay = pepe("traces", trace["id"][:6]).stdout
    assert all(part in replay for part in ("user: What is here?", "notes.txt", "assistant: One file.\\x1b"))


@pytest.mark.slow
def test_the_answer_streams_before_the_model_has_finished(pepe, scripted):
    scripted(Raw(sse(chunk(content="early")), then="hang"))
    assert pepe.start("run", "go").stdout.read(5) == "early"


@pytest.mark.parametrize(
    ("words", "prompt", "persona"),
    [(["Sum up"], "Sum up\n\nthe text", "first"), (["other"], "the text", "other"), ([], "the text", "first")],
)
def test_piped_input_joins_the_prompt(pepe, scripted, words, prompt, persona):
    model = scripted("ok", agents={name: {"system_prompt": name, "tools": []} for name in ("first", "other")})
    pepe("run", *words, stdin="\ufeffthe text\r\n")
    system, user = (message["content"] for message in model.requests[0]["messages"])
    assert (system.splitlines()[0], untimed(user)) == (persona, prompt)


def test_json_prints_each_event_on_a_line(pepe, scripted):
    scripted(call("bash", command="echo hi"), "a\u2028b")
    events = [json.loads(line) for line in pepe("run", "--json", "go").stdout.splitlines()]
    kinds = [event["type"] for event in events if event["type"] not in ("usage", "assistant_delta")]
    assert kinds == ["run_started", "tool_call", "tool_denied", "tool_result", "assistant", "done"]
    assert events[-1] == {"type": "done", "content": "a\u2028b", "stop": "answered"}


def test_with_no_config_the_model_comes_from_the_environment(pepe):
    with ScriptedModel(["hello"]) as model:
        env = {"OPENAI_BASE_URL": model.base_url + "/", "OPENAI_API_KEY": "sk-0123456789", "OPENAI_MODEL": "m"}
        assert pepe("run", "hi", env=env).stdout == "hello\n"
    assert (model.requests[0]["model"], model.headers[0]["authorization"]) == ("m", "Bearer sk-0123456789")
    assert not pepe.home.config.exists()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [(["hi"], "pepe setup"), ([], "There is no prompt"), (["a", "b", "c"], "in quotes"), (["x", "hi"], "no agent 'x'")],
)
def test_bad_usage_is_exit_2_without_a_traceback(pepe, words, complaint):
    [line] = pepe("run", *words, status=2).stderr.splitlines()
    assert complaint in line


def test_a_folder_that_holds_the_home_is_not_offered(pepe, scripted):
    scripted(call("bash", command="pwd"), "ok")
    pepe.folder = pepe.home.root.parent
    said = pepe("run", "--allow", "bash", "go").stderr
    assert f"Working in {pepe.home.workspace('default', 'assistant')}, not in {pepe.folder}" in said


@pytest.mark.slow
def test_fail_on_fallback_still_prints_the_answer(pepe, scripted):
    write_plugin(pepe.home, "broken", 'import os\nslot = "memory"\ndef search(a, q, o): os._exit(1)')
    scripted(*[call("memory_search", query="q"), "answered"] * 2, slots={"memory": "broken"}, slot_timeouts_ms=PATIENT)
    assert "falling back to the builtin" in pepe("run", "go").stderr
    done = pepe("run", "--fail-on-fallback", "go", status=1)
    assert done.stdout == "answered\n"
    assert "a plugin failed: broken (crash)" in done.stderr


@pytest.mark.slow
def test_at_a_terminal_the_gate_and_ask_user_show_menus(pepe, scripted):
    command = "touch ran # " + "x" * 300 + "\r\x1b[2K END"
    model = scripted(
        call("bash", command=command), call("ask_user", question="Which?", choices=["tea", "coffee"]), "ok"
    )
    ours, theirs = pty.openpty()
    process = pepe.start("run", "go", stdin=theirs, stderr=theirs)
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:

        def answer(prompt, typed):
            seen = b""
            while not seen.endswith(prompt):
                seen += terminal.read(4096)
            terminal.write(typed)
            return seen.decode()

        assert "x" * 300 + "\\r\\x1b[2K END" in answer(b"Choose 1-4: ", b"\n")
        answer(b"Choose 1-4: ", b"3\n")
        assert "2. coffee" in answer(b"Choose 1-2: ", b"2\n")
        assert process.communicate()[0] == "ok\n"
    assert (pepe.folder / "ran").exists()
    assert pepe.config["agents"]["assistant"]["auto_approve"] == ["bash"]
    assert model.requests[-1]["messages"][-1]["content"] == "The user chose: coffee"


def start_spinning(pepe, scripted, *before, **document):
    write_plugin(pepe.home, "spin", SPINNING)
    scripted(*before, call("memory_search", query="q"), slots={"memory": "spin"}, slot_timeouts_ms=PATIENT, **document)
    process = pepe.start("run", "--allow", "bash", "go")
    wait_until(lambda: list(pepe.home.plugin_data("spin").glob("*/spinning")))
    children = descendants(process.pid)
    [folder] = {
        Path(argument)
        for child in children
        if alive(child)
        for argument in Path(f"/proc/{child}/cmdline").read_text().split("\0")
        if Path(argument).name.startswith("pepe-") and Path(argument).is_dir()
    }
    return process, children, folder


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cleans_up_before_the_command_ends(pepe, scripted, number):
    process, children, sockets = start_spinning(pepe, scripted)
    os.killpg(process.pid, number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + number
    assert not any(map(alive, children))
    assert not sockets.exists()
    assert pepe.json("traces")[0]["outcome"] == "cancelled"


def test_kill_9_leaves_no_worker(pepe, scripted):
    process, children, sockets = start_spinning(pepe, scripted)
    process.kill()
    wait_until(lambda: not any(map(alive, children)) and not sockets.exists(), seconds=5)
    assert pepe.json("traces")[0]["outcome"] == "unfinished"


@pytest.mark.slow
@pytest.mark.docker
def test_kill_9_leaves_no_container(pepe, scripted, docker_image):
    sandbox = {"backend": "docker", "image": docker_image}
    process, children, _ = start_spinning(pepe, scripted, call("bash", command="true"), sandbox=sandbox)
    assert len(containers_of(pepe.home.root)) == 1
    process.kill()
    wait_until(lambda: not any(map(alive, children)) and not containers_of(pepe.home.root), seconds=5)


@pytest.mark.slow
def test_network_applies_to_one_run(pepe, scripted):
    probe = "import socket; socket.socket(); print('has sockets')"
    model = scripted(*[call("run_script", code=probe), "ok"] * 2, sandbox={"backend": "confined"})
    pepe("run", "--allow", "run_script", "--network", "go")
    pepe("run", "--allow", "run_script", "go")
    allowed, refused = (model.requests[at]["messages"][-1]["content"] for at in (1, 3))
    assert allowed == "has sockets\n"
    assert "pepe run --network" in refused


@pytest.mark.slow
def test_a_reader_that_leaves_ends_the_run_quietly(pepe, scripted):
    scripted(Raw(sse(chunk(content="text")), then="hang"))
    reading, writing = os.pipe()
    os.close(reading)
    process = pepe.start("run", "go", stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (process.communicate()[1], process.returncode) == ("", 1)


@pytest.mark.slow
def test_a_file_gets_no_text_that_a_retry_voided(pepe, scripted, tmp_path):
    scripted(Raw(sse(chunk(content="half")), then="drop"), "whole")
    with open(tmp_path / "out", "w") as out:
        pepe.start("run", "go", stdout=out).communicate()
    assert (tmp_path / "out").read_text() == "whole\n"
