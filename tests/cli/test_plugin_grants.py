import os
import pty
import signal

import pytest

from pepe.cli.plugin_grants import to_grant
from pepe.protocol.errors import UsageError


def write(pepe, *asks):
    header = "".join(f"# {line}\n" for line in ("/// script", "[tool.pepe]", *asks, "///"))
    (pepe.folder / "p.py").write_text(f"{header}print('loading')\ndef say(): pass\ntools = [say]\n")


def held(pepe):
    return pepe.config["plugins"]["p"].get("grants", {})


@pytest.mark.slow
def test_yes_installs_but_never_widens(pepe):
    write(pepe, 'workspace = "write"', 'read_paths = ["/x\\n  + forged\\u001b[2J"]')
    assert "can rewrite this agent's instructions" in pepe("plugin", "install", "p.py", status=2).stderr
    said = pepe("plugin", "install", "p.py", "--yes").stderr
    assert "pepe plugin grant p --read-path '/x + forged\\x1b[2J'" in said
    assert "\n  + forged" not in said
    write(pepe, 'workspace = "write"', "sockets = true")
    said = pepe("plugin", "update", "p", "--yes", status=2).stderr
    assert "It now also asks to:\n  + open its own connections to the whole network, this machine included" in said
    assert held(pepe) == {"workspace": "write"}
    pepe("plugin", "update", "p", "--accept-new-grants")
    assert held(pepe) == {"workspace": "write", "sockets": True}
    pepe("plugin", "rollback", "p")
    assert held(pepe) == {"workspace": "write"}


@pytest.mark.slow
@pytest.mark.parametrize("typed", [b"y\n", b"\n", None])
def test_at_a_terminal_only_a_typed_yes_installs(pepe, typed):
    write(pepe, "model = true")
    ours, theirs = pty.openpty()
    try:
        os.write(ours, b"y\n")
        process, seen = pepe.start("plugin", "install", "p.py", stdin=theirs, stderr=theirs), b""
        while b"[y/N]" not in seen:
            seen += os.read(ours, 4096)
        os.write(ours, typed) if typed else process.send_signal(signal.SIGINT)
        assert (process.wait() == 0) == (pepe.home.plugins / "p.py").exists() == (typed == b"y\n")
    finally:
        os.close(ours)
        os.close(theirs)


@pytest.mark.slow
def test_grants_settings_and_secrets_are_changed_and_shown(pepe):
    write(pepe, 'hosts = ["a.test"]', 'secrets.KEY = { hosts = ["a.test"], header = "Key" }', "model = true")
    pepe("plugin", "install", "p.py", "--yes")
    pepe("plugin", "revoke", "p", "--all")
    pepe("plugin", "grant", "p", status=2)
    pepe("plugin", "grant", "p", "--private-host", "b.test", "--secret", "KEY", "--workspace=read", "--disk-mb=5")
    options = ("--set=n=3", "--set=word=a=b", "--secret=KEY=-", "--trusted-output")
    said = pepe("plugin", "config", "p", *options, stdin="hunter2\n")
    shown = pepe.json("plugin", "show", "p")
    assert shown["granted"] == {
        "hosts": ["b.test"],
        "private_hosts": ["b.test"],
        "secrets": {"KEY": {"hosts": ["a.test"], "header": "Key"}},
        "workspace": "read",
        "disk_mb": 5,
    }
    assert shown["not_granted"] == {"hosts": ["a.test"], "model": True}
    assert (shown["settings"], shown["trusted_output"]) == ({"n": 3, "word": "a=b"}, True)
    assert shown["secrets"] == {"KEY": {"bound": True}}
    (stored,) = pepe.home.secrets.iterdir()
    assert (stored.read_text(), stored.stat().st_mode & 0o777) == ("hunter2\n", 0o600)
    assert "hunter2" not in f"{said}{shown}{pepe.config}"
    pepe("plugin", "config", "p", "--unset=n", "--secret=KEY=${KEY}")
    assert pepe.config["plugins"]["p"]["secrets"] == {"KEY": "${KEY}"}
    assert not stored.exists()
    assert "loading" in pepe("plugin", "logs", "p").stdout
    (pepe.home.plugins / "p.py").write_text("def say(): pass\ntools = [say]")
    assert "Grants are withheld: its code has changed" in pepe("plugin", "show", "p").stdout


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"hosts": ["https://a.test"]}, "--host cannot be 'https://a.test': write a host"),
        ({"memory_mb": 0}, "--memory-mb cannot be 0"),
        ({"secrets": ["KEY"]}, "declares no secret 'KEY'"),
    ],
)
def test_a_wrong_grant_is_refused_by_its_flag(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        to_grant(options, {})


@pytest.mark.slow
def test_a_new_plugin_passes_its_cases(pepe):
    pepe("plugin", "new", "notes", "--slot", "memory")
    assert pepe.json("plugin", "check", "notes", "--cases", "notes/cases.json")["ok"]
