"""Which connections a project reaches, and what a look-up costs."""

import sys

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.connections import remove_connection, save_connection
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.demo.scripted_model import call
from support.cli import write_config

pytestmark = pytest.mark.anyio

MODEL = {"base_url": "http://127.0.0.1:1/v1", "model": "m"}


def load(home, **document):
    write_config(home, document)
    return ConfigFile(home).current()


def chain(config, agent):
    return [connection.name for connection in config.chain(config.agent(agent))]


def test_a_connections_fallbacks_mean_what_its_owner_meant(home):
    models = {"main": {**MODEL, "fallbacks": ["spare", "acme/only", "only"]}, "spare": MODEL}
    models |= {"acme/spare": MODEL, "acme/only": MODEL}
    agents = {"a": {}, "acme/a": {"model": "main"}, "acme/b": {"model": "main", "fallbacks": ["spare"]}}
    config = load(home, projects={"acme": {}}, models=models, agents=agents)
    assert chain(config, "a") == chain(config, "acme/a") == ["main", "spare"]
    assert chain(config, "acme/b") == ["main", "acme/spare"]


def test_without_global_models_no_name_reaches_one(home):
    config = load(
        home,
        default_model="main",
        projects={"acme": {"global_models": False}, "bare": {"global_models": False}},
        models={"main": MODEL, "acme/own": {**MODEL, "fallbacks": ["main", "default/main"]}},
        agents={"acme/a": {}, "acme/b": {"fallbacks": ["main"]}, "bare/a": {}},
    )
    assert (chain(config, "acme/a"), chain(config, "acme/b"), chain(config, "bare/a")) == (
        ["acme/own"],
        ["acme/own"],
        [],
    )
    assert config.visible_connections(config.project("bare")) == []
    for name in ("main", "MAIN", "default/main", f"{config.project().id}/main"):
        assert config.find_connection(name, config.project())
        with pytest.raises(UsageError, match="global_models off"):
            config.connection(name, config.project("acme"))


def test_the_environments_connection_is_a_global_one(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-operators")
    load(home, projects={"on": {}, "off": {"global_models": False}, "own": {}})
    file = ConfigFile(home)
    save_connection(file, "own/main", MODEL)
    config = file.current()
    defaults = [config.default_connection(project) for project in config.projects]
    assert [item and item.name for item in defaults] == ["openai", "openai", None, "own/main"]
    save_connection(file, "own/main", {"fallbacks": ["openai"]})
    save_connection(file, "first_global", MODEL)
    assert [item.name for item in file.current().chain(config.agent(None, "own"))] == ["own/main", "openai"]


@pytest.mark.parametrize("key", ["triage_model", "simple_model"])
def test_a_connection_that_triage_uses_is_not_removed(home, key):
    load(home, projects={"acme": {}}, models={"main": MODEL, "cheap": MODEL}, agents={"acme/a": {key: "CHEAP"}})
    with pytest.raises(UsageError, match=f"is the {key} of agent acme/a.*pepe agent set acme/a {key} OTHER"):
        remove_connection(ConfigFile(home), "cheap")


async def test_a_turn_among_a_thousand_agents_runs_no_more_of_the_configs_code(rig):
    rig.script(*[call("bash", command="true"), "Done."] * 4)
    rig.configure(projects={"last": {}}, agents={"last/bot": {}})

    async def lines_run():
        count = 0

        def trace(frame, event, argument):
            nonlocal count
            count += 1
            return trace

        def entering(frame, event, argument):
            return trace if "supervisor/config/" in frame.f_code.co_filename else None

        await rig.run(project="last", allow=["bash"])
        before = sys.gettrace()
        sys.settrace(entering)
        try:
            await rig.run(project="last", allow=["bash"])
        finally:
            sys.settrace(before)
        return count

    alone = await lines_run()
    rig.configure(projects=None, agents=None)
    rig.configure(
        projects={**{f"p{n}": {} for n in range(100)}, "last": {}},
        models={f"p{n}/own": {**MODEL, "api_key": "${UNSET}"} for n in range(100)},
        agents={**{f"p{n % 100}/a{n}": {} for n in range(1000)}, "last/bot": {}},
    )
    assert 0 < await lines_run() < alone + 100
