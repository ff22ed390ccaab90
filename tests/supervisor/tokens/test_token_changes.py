import hashlib
import json

import pytest

from pepe.protocol.errors import ConfigError, UsageError
from pepe.supervisor.agents import add_project, remove_agent, remove_project, rename_agent, rename_project
from pepe.supervisor.config import file as config_file
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.exports.masking import Mask
from pepe.supervisor.tokens import ring
from pepe.supervisor.tokens.changes import add_token, revoke_token
from pepe.supervisor.tokens.describing import describe_token
from pepe.supervisor.tokens.openness import closure
from support.cli import write_config

FLEET = {"projects": {"acme": {}}, "agents": {"a": {}, "acme/a": {}, "acme/b": {}}}


@pytest.fixture
def file(home):
    write_config(home, FLEET)
    return ConfigFile(home)


def listed(file):
    return [describe_token(token) for token in ring.tokens(file.home, file.current())]


def test_only_the_hash_is_stored_and_nothing_shows_it(file):
    issued = add_token(file, project="acme", label=" the\nsite ")
    digest = hashlib.sha256(issued.secret.encode()).hexdigest()
    assert json.loads(file.home.config.read_text())["api_tokens"][issued.token.id]["hash"] == digest
    assert issued.secret[9:] not in file.home.config.read_text()
    assert digest not in str(listed(file))
    assert listed(file)[0]["label"] == "the site"
    assert ring.find(file.current(), issued.secret) == issued.token.id
    assert ring.find(file.current(), digest) is None


@pytest.mark.parametrize("scope", [{"project": "acm"}, {"project": ""}, {"agent": ""}, {"label": "x" * 201}])
def test_a_bad_option_makes_no_token(file, scope):
    with pytest.raises(UsageError):
        add_token(file, **scope)
    assert json.loads(file.home.config.read_text()) == FLEET


def test_a_token_follows_renames(file):
    add_token(file, agent="acme/a")
    rename_agent(file, "acme/a", "c")
    rename_project(file, "acme", "zeta")
    assert [(one["project"], one["agent"], one["fault"]) for one in listed(file)] == [("zeta", "zeta/c", None)]


def test_tokens_go_with_their_owner_and_the_last_opens_nothing(file):
    _, *others = (add_token(file, **scope) for scope in ({"agent": "acme/a"}, {"agent": "acme/b"}, {"project": "acme"}))
    remove_agent(file, "acme/a")
    assert [one["id"] for one in listed(file)] == [issued.token.id for issued in others]
    assert "last token" in remove_project(file, "acme", force=True).warnings[-1]
    add_project(file, "acme")
    assert listed(file) == []
    assert "require_token" in str(closure(file.current(), ["127.0.0.1"]))


def test_an_old_copy_of_the_config_brings_no_token_back(file):
    issued = add_token(file)
    copy = file.home.config.read_text()
    assert revoke_token(file, issued.secret).id == issued.token.id
    file.home.config.write_text(copy)
    assert listed(file)[0]["fault"] == "it has been revoked"


def test_a_config_that_cannot_be_written_does_not_stop_a_revocation(file, monkeypatch):
    def full(path, data):
        raise OSError(28, "No space left on device")

    first, second = add_token(file).token.id, add_token(file).token.id
    monkeypatch.setattr(config_file, "replace_file", full)
    file.home.revoked_tokens.write_text("not a folder")
    with pytest.raises(ConfigError, match="NOT revoked"):
        revoke_token(file, first)
    file.home.revoked_tokens.unlink()
    assert "all the same" in revoke_token(file, second).warnings[0]
    assert [one["fault"] for one in listed(file)] == [None, "it has been revoked"]


def test_a_wrong_id_names_the_nearest_and_no_secret_is_repeated(file):
    issued = add_token(file, label="site")
    for wrong in (issued.token.id[:-1], "site"):
        with pytest.raises(UsageError, match=f"Did you mean '{issued.token.id}'"):
            revoke_token(file, wrong)
    with pytest.raises(UsageError) as raised:
        revoke_token(file, issued.secret[:-1])
    assert issued.secret[:-1] not in str(raised.value)
    write_config(file.home, {"api_tokens": {"x": {"hash": issued.secret}, "y": issued.secret}})
    with pytest.raises(ConfigError, match="SHA-256") as raised:
        revoke_token(file, issued.secret)
    assert issued.secret not in str(raised.value)


@pytest.mark.parametrize("fields", [{"project": "acme"}, {"agent": "a"}, {"projet": "acme"}, {"agent": "a_gone"}])
def test_a_doubtful_entry_reaches_nothing(file, fields):
    write_config(file.home, {**FLEET, "api_tokens": {"x": {"hash": "0" * 64, **fields}}})
    assert listed(file)[0]["fault"]


def test_tokens_are_masked_by_their_shape(file):
    secret, metric = add_token(file).secret, "pepe_plugin_worker_resident_memory_bytes_total"
    for mask in (Secrets(file.home).mask, Mask([])):
        assert mask(f"?token%3D{secret}&x {metric}") == f"?token%3D[secret]&x {metric}"
