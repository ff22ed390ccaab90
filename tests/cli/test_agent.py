from concurrent.futures import ThreadPoolExecutor

import pytest

from pepe.cli.agent_fields import key_of, value_of
from pepe.protocol.errors import UsageError
from pepe.supervisor.tools.registry import BUILTIN_NAMES
from support.rig import write_plugin


def test_adding_again_changes_only_what_is_given(pepe, scripted):
    scripted()
    write_plugin(pepe.home, "m", 'slot = "memory"\ndef search(a, q, o): return []')
    pepe(
        "agent",
        "add",
        "bot",
        "--model",
        "main",
        "--prompt",
        "Sê útil.",
        "--tools",
        "bash, read_file",
        "--slots",
        "memory:m",
    )
    before = pepe.config["agents"]["bot"]
    pepe("agent", "add", "bot", "--auto-approve", "bash", "--slots", "compaction:builtin", "--temperature", "0")
    slots = {"memory": "m", "compaction": "builtin"}
    assert pepe.config["agents"]["bot"] == {**before, "auto_approve": ["bash"], "slots": slots, "temperature": 0}
    assert (before["tools"], before["system_prompt"]) == (["bash", "read_file"], "Sê útil.")


def test_defaults_and_listing_by_project(pepe):
    pepe("project", "add", "acme")
    pepe("agent", "add", "bot", "--project", "acme", "--tools", "")
    pepe("agent", "add", "first")
    pepe("agent", "add", "second")
    agents = {agent["name"]: (agent["default"], len(agent["tools"])) for agent in pepe.json("agent", "list", "--all")}
    every = len(BUILTIN_NAMES)
    assert agents == {"acme/bot": (True, 0), "first": (True, every), "second": (False, every)}
    assert pepe.config["default_agent"] == "first"
    assert "acme" not in pepe("agent", "list").stdout
    assert [project["agents"] for project in pepe.json("project", "list")] == [2, 1]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("../x", "cannot name an agent"),
        ("BOT", "differs only by case"),
        ("x --project nowhere", "There is no project 'nowhere'"),
        ("x --model nowhere", "There is no model connection 'nowhere'"),
        ("x --tools bsah", "Did you mean 'bash'?"),
        ("x --auto-approve bsah", "Did you mean 'bash'?"),
        ("x --slots memory", "is not SLOT:PLUGIN"),
        ("x --slots memory:nothing", "No plugin 'nothing' is installed"),
        ("x --max-iterations 0", "write a number above 0"),
        ("x --temperature nan", "temperature"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(pepe, words, complaint):
    pepe.configure({"agents": {"bot": {}}})
    assert complaint in pepe("agent", "add", *words.split(), status=2).stderr
    assert pepe.config == {"agents": {"bot": {}}}


@pytest.mark.slow
def test_twenty_commands_writing_at_once_to_a_new_home_lose_nothing(pepe):
    names = [f"n{number}" for number in range(10)]
    model = ("--base-url", "http://127.0.0.1:1/v1", "--model", "m")
    commands = [words for name in names for words in (("agent", "add", name), ("model", "add", name, *model))]
    with ThreadPoolExecutor(20) as threads:
        assert list(threads.map(lambda words: pepe(*words).returncode, commands)) == [0] * 20
    assert sorted(pepe.config["agents"]) == sorted(pepe.config["models"]) == names


def test_enabling_a_hook_marks_it_and_says_so(pepe):
    write_plugin(pepe.home, "h", "def hook(stage, text): pass")
    assert "h cannot be one of the observers" in pepe("agent", "add", "a", "--observers", "h", status=2).stderr
    assert "marked trusted_output" in pepe("project", "set", "default", "--hooks", "h").stderr
    pepe("agent", "add", "a")
    assert (pepe.json("agent", "list")[0]["hooks"], pepe.config["plugins"]["h"]) == (["h"], {"trusted_output": True})


def test_every_flag_of_add_is_written_and_set_changes_one(pepe, scripted):
    scripted(agents={"peer": {}})
    flags = "--triage-model main --simple-model main --fallbacks main --langfuse-prompt p --can-message peer"
    switches = "--micro-compaction --capability-nudge --skill-learning --no-exempt-message-limit"
    pepe("agent", "add", "bot", *flags.split(), *switches.split(), "--can-manage", "none", "--tools", "", "--default")
    before = pepe.config["agents"]["bot"]
    assert before == {
        "id": before["id"],
        "tools": [],
        "can_message": ["peer"],
        "can_manage": [],
        "langfuse_prompt": "p",
        "triage_model": "main",
        "simple_model": "main",
        "fallbacks": ["main"],
        "exempt_message_limit": False,
        "micro_compaction": True,
        "capability_nudge": True,
        "skill_learning": True,
    }
    pepe("agent", "set", "bot", "skill-learning", "off")
    pepe("agent", "set", "bot", "can_manage", "--unset")
    del before["can_manage"]
    assert pepe.config["agents"]["bot"] == {**before, "skill_learning": False}
    shown = pepe.json("agent", "show", "bot")
    assert (shown["default"], shown["can_manage"], shown["models"]) == (True, None, ["main"])


@pytest.mark.parametrize(
    ("field", "text", "expected"),
    [
        ("prompt", "none", ("system_prompt", "none")),
        ("--Max-Iterations", "12", ("max_iterations", 12)),
        ("model", "", ("model", None)),
        ("can-manage", "*", ("can_manage", ["*"])),
        ("can_manage", "None", ("can_manage", [])),
        ("fetch_hosts", "*", ("fetch_hosts", None)),
        ("trust_untrusted_content", "true", ("trust_untrusted_content", True)),
        ("trust_untrusted_content", "bash", ("trust_untrusted_content", ["bash"])),
    ],
)
def test_a_field_is_read_in_either_spelling(field, text, expected):
    assert (key_of(field), value_of(key_of(field), text)) == expected


@pytest.mark.parametrize(
    ("field", "text", "complaint"),
    [
        ("temprature", "1", "Did you mean 'temperature'"),
        ("temperature", "0,7", "Write a number"),
        ("skill_learning", "maybe", "on or off"),
        ("name", "x", "pepe agent rename"),
        ("id", "x", "no field 'id'"),
    ],
)
def test_a_wrong_field_or_value_is_explained(field, text, complaint):
    with pytest.raises(UsageError, match=complaint):
        value_of(key_of(field), text)


def test_an_agents_life_in_a_project(pepe):
    pepe.configure({"projects": {"acme": {}}, "agents": {"acme/a": {"tools": []}, "acme/b": {}, "b": {}}})
    assert "needs the tool send_to_agent" in pepe("agent", "route", "a", "b", "--project", "acme").stderr
    assert "acme/a manages b (not itself)." in pepe("agent", "manage", "acme/a", "b").stderr
    pepe("agent", "default", "b", "--project", "acme")
    pepe("agent", "rename", "acme/b", "c")
    listed = pepe.json("agent", "list", "--project", "acme")
    rows = [(agent["name"], agent["default"], agent["can_message"], agent["can_manage"]) for agent in listed]
    assert rows == [("acme/a", False, ["c"], ["c"]), ("acme/c", True, [], None)]
    assert str(pepe.home.kept) in pepe("agent", "remove", "c", "--project", "acme").stderr
    assert "Project acme has no default agent" in pepe("run", "--project", "acme", "Hello", status=2).stderr


def test_prompt_prints_the_system_message_that_a_run_sends(pepe, scripted):
    model = scripted("Hello.", agents={"bot": {"system_prompt": "Sê útil."}})
    (pepe.home.make(pepe.home.workspace("default", "bot")) / "SOUL.md").mkdir()
    printed = pepe("agent", "prompt", "bot")
    assert "note: The prompt goes without a file: 'workspace/SOUL.md'" in printed.stderr
    pepe("run", "bot", "Hi")
    assert printed.stdout == model.requests[0]["messages"][0]["content"] + "\n"
    assert "<system-reminder>" in printed.stderr


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "cp1252"])
def test_a_prompt_taken_from_a_file_keeps_its_letters(codec):
    argument = "És útil.".encode(codec).decode(errors="surrogateescape")
    assert value_of("system_prompt", argument) == "És útil."
