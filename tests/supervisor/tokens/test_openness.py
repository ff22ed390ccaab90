import pytest

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.tokens import openness
from support.cli import write_config


def granted(**grants):
    return {"plugins": {"p": {"installed": {"source": "p", "sha256": "0"}, "grants": grants}}}


def closure(home, document, hosts=("127.0.0.1", "::1")):
    write_config(home, document)
    return openness.closure(ConfigFile(home).current(), hosts)


@pytest.mark.parametrize(
    ("document", "why"),
    [
        ({"sandbox": {"backend": "host"}}, "agent assistant has the backend host"),
        ({"projects": {"acme": {"sandbox": "/bin/wrap"}}}, "acme/assistant has the backend wrapper"),
        ({"agents": {"a": {}, "b": {"sandbox": {"network": True}}}}, "agent b have the network"),
        ({"sandbox": {"backend": "docker", "network": "host"}}, "have the network"),
        (granted(sockets=True), "p is granted sockets"),
        (granted(private_hosts=["localhost:8888"]), "private host localhost"),
        (granted(private_hosts=["nas.example"]), "private host nas"),
        (granted(private_hosts=["0x7f000001"]), "private host"),
        (granted(private_hosts=["0.0.0.0"]), "private host"),
        (granted(private_hosts=["[::ffff:127.0.0.1]"]), "private host"),
        ({**granted(), "projects": {"acme": {"plugins": {"p": {"grants": {"sockets": True}}}}}}, "sockets"),
        ({"agents": {"a": {"slots": {"harness": "h"}}}}, "the harness h"),
        ({"mcp": {"m": {"command": "x", "grants": {"sockets": True}}}}, "an MCP server can reach loopback (m is"),
        ({"mcp": {"m": {"url": "https://mcp.example"}}}, "no public_only"),
        ({"mcp": {"m": {"url": "${URL}"}}}, "no public_only"),
        ({"server": {"require_token": True}}, "require_token"),
    ],
)
def test_each_way_to_loopback_ends_open_access(home, document, why):
    assert why in str(closure(home, document))


@pytest.mark.parametrize(
    "document",
    [
        {},
        {"sandbox": {"backend": "confined"}},
        {"sandbox": {"backend": "host"}, "agents": {"a": {"sandbox": {"backend": "docker"}}}},
        granted(hosts=["api.example.com"], private_hosts=["10.0.0.5:80"], exec=True),
        {"mcp": {"m": {"command": "x"}, "n": {"url": "https://mcp.example", "public_only": True}}},
    ],
)
def test_what_cannot_reach_loopback_leaves_it_open(home, document):
    assert closure(home, document) is None


@pytest.mark.parametrize("cannot_confine", [False, True])
def test_consent_to_run_unconfined_counts_only_where_it_is_used(home, monkeypatch, cannot_confine):
    monkeypatch.setattr(openness, "_cannot_confine", lambda: cannot_confine)
    assert bool(closure(home, {"plugins": {"p": {"allow_unconfined": True}}})) is cannot_confine


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "localhost.example", "127.0.0.1 x", ""])
def test_one_address_beyond_loopback_ends_it(home, host):
    assert "beyond loopback" in str(closure(home, {}, ["127.0.0.1", host]))
