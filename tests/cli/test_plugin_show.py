import pytest

FAILING = "import os\ndef die(): os._exit(1)\ntools = [die]\n"


@pytest.mark.slow
def test_withheld_grants_are_in_the_state(pepe):
    (pepe.folder / "p.py").write_text(FAILING)
    pepe("plugin", "install", "p.py")
    installed = pepe.home.plugins / "p.py"
    installed.write_text(f"{FAILING}# edited\n")
    assert pepe("plugin", "list").stdout.split()[-1] == "ok"  # it has no grants to withhold

    installed.write_text(FAILING)
    pepe("plugin", "grant", "p", "--memory-mb", "600")
    assert pepe.json("plugin", "list")[0]["grants_withheld"] is None

    installed.write_text(f"{FAILING}# edited\n")
    assert "grants withheld: its code has changed" in pepe("plugin", "list").stdout
    assert f"pepe plugin install {installed}" in pepe.json("plugin", "list")[0]["grants_withheld"]


@pytest.mark.slow
def test_an_open_breaker_is_in_the_state_until_the_code_changes(pepe):
    (pepe.folder / "p.py").write_text(FAILING)
    pepe("plugin", "install", "p.py")
    for _ in range(3):
        pepe("tools", "call", "die", status=1)
    [project] = pepe.json("plugin", "list")[0]["breaker_open_in"]
    assert f"breaker open in {project}" in pepe("plugin", "list").stdout
    assert f"breaker open in {project}" in pepe("plugin", "show", "p").stdout
    (pepe.home.plugins / "p.py").write_text(f"{FAILING}# edited\n")
    assert pepe.json("plugin", "list")[0]["breaker_open_in"] == []


def test_a_server_has_a_log_and_is_otherwise_left_to_pepe_mcp(pepe):
    pepe.configure({"mcp": {"a": {"command": "a"}}})
    assert "mcp.a has logged nothing" in pepe("plugin", "logs", "mcp.a").stderr
    assert "There is no MCP server 'b'" in pepe("plugin", "logs", "mcp.b", status=2).stderr
    assert "`pepe mcp list`" in pepe("plugin", "show", "mcp.a", status=2).stderr
