import json

import pytest

from support.rig import EXAMPLES, write_plugin

SAYING = "def say() -> str: return {!r}\ntools = [say]\n"


@pytest.mark.slow
def test_a_tool_plugin_from_install_to_remove(pepe):
    assert "reverse_text, count_words" in pepe("plugin", "install", EXAMPLES / "text_tools.py").stderr
    assert pepe.json("plugin", "list")[0]["tools"] == ["reverse_text", "count_words"]
    assert {"name": "reverse_text", "source": "text_tools", "gate": "asks"}.items() <= pepe.json("tools")[-2].items()
    assert "\nepep\n" in pepe("tools", "call", "reverse_text", '{"text": "pepe"}').stdout
    counted = pepe.json("tools", "call", "count_words", '{"text": "a b a", "top": 1}')["output"]
    assert json.loads(counted.splitlines()[1]) == {"words": 3, "most_frequent": {"a": 2}}
    assert "'text' is required" in pepe("tools", "call", "reverse_text", status=1).stdout
    pepe("plugin", "remove", "text_tools")
    assert not pepe.home.plugin_data("text_tools").exists()
    assert "There is no tool 'reverse_text'" in pepe("tools", "call", "reverse_text", status=2).stderr


@pytest.mark.slow
def test_installing_what_already_lies_in_the_plugins_folder_keeps_it(pepe):
    file = write_plugin(pepe.home, "single", SAYING.format("file"))
    folder = pepe.home.make(pepe.home.plugins / "bundle")
    (folder / "plugin.py").write_text("def other(): pass\ntools = [other]")
    (folder / ".notes").write_text("mine")
    for path in (file, folder, folder / "plugin.py"):
        pepe("plugin", "install", path)
    assert (file.read_text(), (folder / ".notes").read_text()) == (SAYING.format("file"), "mine")


@pytest.mark.slow
def test_a_version_that_does_not_load_replaces_nothing_unless_forced(pepe):
    installed = write_plugin(pepe.home, "p", SAYING.format("old"))
    (pepe.folder / "p.py").write_text("import nowhere")
    said = pepe("plugin", "install", "p.py", status=2).stderr
    assert f'File "{pepe.folder}/p.py", line 1' in said
    assert [path.name for path in pepe.home.plugins.iterdir()] == ["p.py"]
    assert installed.read_text() == SAYING.format("old")
    pepe("plugin", "install", "p.py", "--force")
    assert "No module named 'nowhere'" in pepe("plugin", "list").stdout


@pytest.mark.slow
def test_a_folder_replaces_a_file_of_its_name_and_leaves_hidden_files_behind(pepe):
    write_plugin(pepe.home, "p", SAYING.format("file"))
    (pepe.folder / "p").mkdir()
    (pepe.folder / "p" / "plugin.py").write_text(SAYING.format("folder"))
    (pepe.folder / "p" / ".env").write_text("KEY=secret")
    pepe("plugin", "install", "p/")
    assert "folder" in pepe("tools", "call", "say").stdout
    assert [path.name for path in (pepe.home.plugins / "p").iterdir()] == ["plugin.py"]
    assert (pepe.home.plugins / ".previous" / "p.py").read_text() == SAYING.format("file")


def test_a_folder_with_the_users_own_files_is_not_replaced_unasked(pepe):
    pepe.home.make(pepe.home.plugins / "p" / ".git")
    (pepe.home.plugins / "p" / "plugin.py").write_text(SAYING.format("mine"))
    (pepe.folder / "p.py").write_text(SAYING.format("new"))
    assert "did not put there" in pepe("plugin", "install", "p.py", status=2).stderr
    write_plugin(pepe.home, "p (1)", "")
    assert "p (1).py is skipped" in pepe("plugin", "list").stderr


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("absent.py", "There is no file or folder absent.py"),
        ("notes.txt", "is not a plugin"),
        ("builtin.py", "cannot name a plugin"),
        ("First.py", "differs only by case"),
        ("second.py", "belongs to the plugin first"),
        ("shell.py", "belongs to a builtin tool"),
        ("linked", "is not a regular file within the plugin's folder"),
    ],
)
def test_what_cannot_be_installed_is_refused(pepe, path, complaint):
    write_plugin(pepe.home, "first", SAYING.format(""))
    (pepe.folder / "linked").mkdir()
    for name in ("notes.txt", "builtin.py", "First.py", "second.py", "linked/plugin.py"):
        (pepe.folder / name).write_text(SAYING.format(""))
    (pepe.folder / "shell.py").write_text("def bash(): pass\ntools = [bash]")
    (pepe.folder / "linked" / "data").symlink_to(pepe.folder / "notes.txt")
    assert complaint in pepe("plugin", "install", path, status=2).stderr
    assert [entry.name for entry in pepe.home.plugins.iterdir()] == ["first.py"]


def test_memory_index_calls_the_occupants_index(pepe):
    code = (
        'slot = "memory"\ndef search(a, q, o): return []\ndef index(agent_name): open("built", "w").write(agent_name)'
    )
    write_plugin(pepe.home, "vectors", code)
    assert "keeps no index" in pepe("memory", "index").stderr
    pepe.configure({"slots": {"memory": "vectors"}})
    pepe("memory", "index")
    assert [path.read_text() for path in pepe.home.plugin_data("vectors").glob("*/built")] == ["assistant"]


@pytest.mark.slow
def test_a_removed_plugins_place_passes_to_another_source_only_by_consent(pepe):
    for owner in ("ann", "bob"):
        (pepe.folder / owner).mkdir()
        (pepe.folder / owner / "h.py").write_text("def hook(stage, text): pass")
    pepe.configure({"agents": {"a": {"hooks": ["h"]}}})
    pepe("plugin", "install", "ann/h.py")
    pepe("plugin", "remove", "h")
    assert "its place as a hook" in pepe("plugin", "install", "bob/h.py", "--yes", status=2).stderr
    pepe("plugin", "install", "ann/h.py")


def test_changed_code_keeps_the_plugins_grants_only_by_consent(pepe):
    path = write_plugin(pepe.home, "p", SAYING.format("one"))
    pepe("plugin", "install", path)
    pepe("plugin", "grant", "p", "--sockets", "--yes")
    path.write_text(SAYING.format("two"))
    assert "This code has changed" in pepe("plugin", "install", path, status=2).stderr


@pytest.mark.slow
def test_code_that_exists_nowhere_else_survives_an_install_and_a_removal(pepe):
    write_plugin(pepe.home, "p", SAYING.format("by hand"))
    (pepe.folder / "p.py").write_text(SAYING.format("fetched"))
    assert "a copy is kept" in pepe("plugin", "install", "p.py").stderr
    write_plugin(pepe.home, "p", SAYING.format("edited"))
    pepe("plugin", "remove", "p")
    pepe("plugin", "install", "p.py")
    assert "a copy is kept" not in pepe("plugin", "remove", "p").stderr
    kept = {path.read_text() for path in pepe.home.root.glob("kept/*/p.py")}
    assert kept == {SAYING.format("by hand"), SAYING.format("edited")}


@pytest.mark.slow
def test_revoking_a_host_takes_its_ports_and_fails_while_a_wildcard_covers_it(pepe):
    pepe("plugin", "install", write_plugin(pepe.home, "p", SAYING.format("")))
    pepe("plugin", "grant", "p", "--host", "*.example.com", "--private-host", "127.0.0.1:8888", "--yes")
    pepe("plugin", "revoke", "p", "--host", "127.0.0.1")
    assert pepe.config["plugins"]["p"]["grants"] == {"hosts": ["*.example.com"]}
    assert "through *.example.com" in pepe("plugin", "revoke", "p", "--host", "a.example.com", status=1).stderr
