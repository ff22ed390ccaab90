import json
import stat

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.connections import choose_default, describe, remove_connection, save_connection
from pepe.supervisor.config.file import ConfigFile
from support.cli import write_config

ENTRY = {"base_url": "https://models.example/v1", "model": "m"}


@pytest.fixture
def file(home):
    return ConfigFile(home)


def written(home):
    return json.loads(home.config.read_text())


def keys(home):
    return [path.read_text().strip() for path in home.secrets.glob("*")]


def test_the_first_connection_is_the_default_until_another_is_chosen(file, home):
    assert [save_connection(file, name, ENTRY)[1] for name in "aba"] == [True, True, False]
    assert written(home)["default_model"] == "a"
    save_connection(file, "c", ENTRY, default=True)
    assert written(home)["default_model"] == "c"
    choose_default(file, "B")
    assert written(home)["default_model"] == "b"


def test_only_the_given_fields_change(file, home):
    entry = {**ENTRY, "api_key": "${KEY}", "_mine": 1, "headers": {"A": "1", "B": "2", "C": "3"}}
    write_config(home, {"models": {"a": {**entry, "fallbacks": ["gone"]}}})
    save_connection(file, "a", {"model": "n", "fallbacks": [], "headers": {"a": "9", "B": ""}})
    assert written(home)["models"]["a"] == {**entry, "model": "n", "headers": {"a": "9", "C": "3"}}


def test_a_literal_key_lives_in_a_private_file_for_as_long_as_it_is_used(file, home):
    save_connection(file, "a", {**ENTRY, "api_key": "first-key"})
    (path,) = home.secrets.iterdir()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert written(home)["models"]["a"]["api_key"] == f"file:secrets/{path.name}"

    with pytest.raises(UsageError, match="whole URL"):
        save_connection(file, "a", {"base_url": "nonsense", "api_key": "second-key"})
    save_connection(file, "a", {"model": "n"})
    assert keys(home) == ["first-key"]

    save_connection(file, "a", {"api_key": "second-key"})
    assert keys(home) == ["second-key"]
    save_connection(file, "a", {"api_key": "${KEY}"})
    assert (keys(home), written(home)["models"]["a"]["api_key"]) == ([], "${KEY}")


def test_a_shared_key_file_and_the_users_own_are_kept(file, home):
    shared = save_connection(file, "a", {**ENTRY, "api_key": "shared"})[0].entry.api_key
    (home.secrets / "mine").write_text("mine")
    for name, key in (("b", shared), ("c", "file:secrets/mine")):
        save_connection(file, name, {**ENTRY, "api_key": key})
        remove_connection(file, name)
    assert sorted(keys(home)) == ["mine", "shared"]


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("../x", ENTRY, "cannot name a model connection"),
        ("Main", {}, "differs only by case"),
        ("b", {"model": "m"}, "needs --base-url"),
        ("b", {**ENTRY, "fallbacks": ["mian"]}, "Did you mean 'main'"),
        ("b", {**ENTRY, "fallbacks": ["acme/own"]}, "no model connection"),
        ("main", {"fallbacks": ["MAIN"]}, "its own fallback"),
        ("nowhere/b", ENTRY, "no project"),
    ],
)
def test_a_refused_change_leaves_nothing_behind(file, home, name, fields, message):
    write_config(home, document := {"projects": {"acme": {}}, "models": {"main": ENTRY, "acme/own": ENTRY}})
    with pytest.raises(UsageError, match=message):
        save_connection(file, name, {**fields, "api_key": "a-key"})
    assert (written(home), keys(home)) == (document, [])


def test_a_projects_connection_is_its_own_even_under_a_shared_name(file, home):
    write_config(home, {"projects": {"acme": {}}, "models": {"a": ENTRY}, "default_model": "a"})
    connection, new = save_connection(file, "a", {**ENTRY, "model": "n"}, project="acme")
    assert (connection.name, new, written(home)["models"]["a"]) == ("acme/a", True, ENTRY)
    choose_default(file, "default/a", "acme")
    assert file.current().default_connection(file.current().project("acme")).name == "a"
    assert remove_connection(file, "a", "acme")[0].name == "acme/a"
    with pytest.raises(UsageError, match="shared by all projects"):
        remove_connection(file, "a", "acme")


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"agents": {"bot": {"model": "A"}}}, "the model of agent bot.*pepe agent set bot model"),
        ({"projects": {"acme": {"default_model": "a"}}}, "default of project acme.*default OTHER --project acme"),
        ({"default_model": "a"}, "the default of the installation"),
    ],
)
def test_a_connection_in_use_is_not_removed(file, home, document, message):
    write_config(home, {"models": {"a": ENTRY, "b": ENTRY}, **document})
    with pytest.raises(UsageError, match=message):
        remove_connection(file, "a")


def test_a_removed_connection_leaves_every_list_of_fallbacks(file, home):
    models = {"a": {**ENTRY, "fallbacks": ["B", "c"]}, "b": ENTRY, "c": ENTRY}
    write_config(home, {"models": models, "agents": {"bot": {"fallbacks": ["b"]}}})
    assert remove_connection(file, "b")[1] == ["agent bot", "connection a"]
    assert (written(home)["models"]["a"]["fallbacks"], written(home)["agents"]["bot"]["fallbacks"]) == (["c"], [])


@pytest.mark.parametrize(
    ("document", "name", "fields", "key"),
    [
        ({}, "openai", {"max_tokens": 5}, "${OPENAI_API_KEY}"),
        ({}, "local", {**ENTRY, "fallbacks": ["openai"]}, "${OPENAI_API_KEY}"),
        ({"agents": {"bot": {"model": "openai"}}}, "local", ENTRY, "${OPENAI_API_KEY}"),
        ({}, "openai", ENTRY, None),
        ({}, "local", ENTRY, None),
    ],
)
def test_the_connection_from_the_environment_is_written_down_only_if_needed(
    file, home, monkeypatch, document, name, fields, key
):
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    write_config(home, document)
    with pytest.raises(UsageError, match=r"OPENAI_\* variables"):
        remove_connection(file, "openai")
    save_connection(file, name, fields)
    assert written(home)["models"].get("openai", {}).get("api_key") == key


def test_a_default_that_names_nothing_does_not_hide_the_list(file, home):
    write_config(home, {"models": {"a": ENTRY}, "default_model": "gone"})
    config = file.current()
    assert describe(config, config.connections[0], config.project()).default is False
