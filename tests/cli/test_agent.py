import pytest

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
    assert agents == {"acme/bot": (True, 0), "first": (True, 11), "second": (False, 11)}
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


def test_twenty_commands_writing_at_once_to_a_new_home_lose_nothing(pepe):
    names = [f"n{number}" for number in range(10)]
    model = ("--base-url", "http://127.0.0.1:1/v1", "--model", "m")
    processes = [
        pepe.start(*words) for name in names for words in (("agent", "add", name), ("model", "add", name, *model))
    ]
    outputs = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * 20, outputs
    assert sorted(pepe.config["agents"]) == sorted(pepe.config["models"]) == names


def test_enabling_a_hook_marks_it_and_says_so(pepe):
    write_plugin(pepe.home, "h", "def hook(stage, text): pass")
    assert "h cannot be one of the observers" in pepe("agent", "add", "a", "--observers", "h", status=2).stderr
    assert "marked trusted_output" in pepe("project", "set", "default", "--hooks", "h").stderr
    pepe("agent", "add", "a")
    assert (pepe.json("agent", "list")[0]["hooks"], pepe.config["plugins"]["h"]) == (["h"], {"trusted_output": True})
