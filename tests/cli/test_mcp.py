import re
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.plugin_schema import McpEntry
from pepe.supervisor.demo.scripted_model import ScriptedModel
from pepe.supervisor.plugins.mcp_changes import propose
from support.rig import ROOT
from support.threaded import in_thread

PAGE = (ROOT / "docs" / "mcp.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.mark.slow
def test_a_server_is_explained_granted_listed_given_to_an_agent_and_removed(pepe, home):
    notes = pepe.folder / "notes.txt"
    notes.write_text("")
    # As a virtual environment's script is written.
    script = pepe.folder / "adder"
    script.write_text(f"#!{sys.executable}\nopen({str(notes)!r}).close()\n{EXAMPLE}")
    script.chmod(0o755)

    refused = pepe("mcp", "add", "adder", "--command", "./adder", status=1).stderr
    assert f"It was denied {notes}: `pepe mcp add` grants reading with --read-path" in refused
    assert refused.endswith(f"Permission denied: '{notes}'\n")
    assert not home.config.exists()
    assert not home.plugin_data("mcp.adder").exists()
    assert f"Permission denied: '{notes}'" in pepe("plugin", "logs", "mcp.adder").stdout

    added = pepe("mcp", "add", "adder", "--command", "./adder", "--read-path", "notes.txt").stderr
    assert f"read {script}\n" in added
    [listed] = pepe.json("mcp", "list")
    assert (listed["tools"], listed["grants"]) == (["mcp__adder__add"], {"read_paths": [str(notes)]})
    pepe("agent", "add", "sums", "--tools", "mcp__adder__*")

    notes.unlink()
    assert "FileNotFoundError" in pepe("mcp", "tools", "adder", status=1).stderr
    assert "sums still lists" in pepe("mcp", "remove", "adder").stderr
    assert pepe.config["mcp"] == {}
    assert not home.plugin_data("mcp.adder").exists()


@pytest.mark.slow
def test_a_failed_add_of_a_url_names_no_log_and_keeps_earlier_data(pepe, home):
    kept = home.make(home.plugin_data("mcp.web") / "kept")
    # With no method of its own, this handler answers 501.
    with in_thread(HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)) as server:
        said = pepe("mcp", "add", "web", "--url", f"http://127.0.0.1:{server.server_port}/", status=1).stderr
    assert "HTTP 501. The fault is on its side" in said
    assert "log" not in said
    assert kept.exists()


@pytest.mark.slow
def test_a_run_without_a_server_imports_nothing_for_one(pepe):
    with ScriptedModel(["hello"]) as model:
        imports = pepe("run", "hi", env={"OPENAI_BASE_URL": model.base_url, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "pepe.supervisor.core" in imports
    assert not re.findall(r"\S*mcp\S*", imports)


def test_without_a_command_or_url_the_saved_entry_is_added_to(pepe, home):
    pepe.configure({"mcp": {"a": {"command": "a", "env": {"A": "1"}, "grants": {"read_paths": ["/a"]}}}})
    more = {"env": {"B": "2"}, "grants": {"read_paths": ["/b"], "sockets": True}}
    assert propose(ConfigFile(home).current(), "a", more).fields == {
        "command": "a",
        "env": {"A": "1", "B": "2"},
        "grants": {"read_paths": ["/a", "/b"], "sockets": True},
    }


@pytest.mark.parametrize(
    ("name", "fields", "said"),
    [
        ("a__b", {"command": "true"}, "cannot name an MCP server"),
        ("a", {}, "with --command and --args, or with --url"),
        ("a", {"command": "no-such-program"}, "There is no program"),
        ("a", {"command": "true", "url": "http://127.0.0.1/"}, "either a command or a url"),
        ("a", {"url": "ftp://127.0.0.1/"}, "write a whole URL"),
        ("a", {"url": "http://127.0.0.1/", "grants": {"exec": True}}, "cannot use the grant exec"),
        ("a", {"url": "http://127.0.0.1/", "transport": "sse"}, "'auto' or 'streamable'"),
    ],
)
def test_a_wrong_entry_is_refused_before_anything_runs(home, name, fields, said):
    with pytest.raises(UsageError, match=said):
        propose(ConfigFile(home).current(), name, fields)


def test_the_page_names_every_key():
    assert [key for key in McpEntry.model_fields if f"`{key}`" not in PAGE] == []
