import json
import os
import stat

import pytest

from pepe.protocol.errors import ConfigError
from pepe.supervisor.config.agents import add_project, save_agent
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.view import Scope
from support.cli import write_config

MODEL = {"base_url": "https://example.com/v1", "model": "m"}
FULL_AGENT = {
    "description": "General-purpose helper",
    "model": "openrouter",
    "system_prompt": "Sê útil.",
    "tools": ["bash", "read_file", "write_file", "web_search"],
    "auto_approve": [],
    "can_message": [],
    "can_manage": None,
    "hooks": [],
    "max_iterations": 12,
    "temperature": None,
}


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def file(home, warnings):
    home.make(home.root)
    return ConfigFile(home, warnings.append)


@pytest.mark.parametrize(
    "document",
    [
        {"agents": {"assistant": FULL_AGENT}},
        {"agents": {"support": {"slots": {"memory": "example_memory"}}}},
        {"projects": {"acme": {"default_slots": {"memory": "example_memory"}}}},
    ],
)
def test_hand_written_files_load_and_are_not_rewritten(file, warnings, document):
    write_config(file.home, document)
    file.home.config.chmod(0o400)
    config = file.current()
    assert {agent.name for agent in config.agents} == set(document.get("agents", ()))
    assert not warnings
    assert file.home.config.read_text() == json.dumps(document)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("/v1", "/v1/").encode(),
        lambda text: text.replace(": 12", ": 12.0").encode(),
        lambda text: text.replace('"model": "m"', '"model": "m", "fallbacks": null, "context_window": null').encode(),
        lambda text: text.replace('"hooks"', '"slots": {"memory": null}, "sandbox": null, "hooks"').encode(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(file, save):
    text = json.dumps({"models": {"m": MODEL}, "agents": {"a": FULL_AGENT}}, indent=2, ensure_ascii=False)
    file.home.config.write_text(text)
    clean = file.current().document.model_dump()
    file.home.config.write_bytes(save(text))
    assert ConfigFile(file.home).current().document.model_dump() == clean


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{\n"agents": {},\n}', "remove the comma before the closing bracket"),
        ("{\n  // note\n}", "line 2, column 3: not valid JSON: JSON has no comments"),
        ("```json\n{}\n```\n", "line 1, column 1: not valid JSON: remove the ``` lines"),
        ("{}\n```\n", "line 2, column 1: not valid JSON: remove the ``` lines"),
        ("{'agents': {}}", "straight double quotes"),
        ('{"a": 1 "b": 2}', "add a comma"),
        ('{"agents": {', "ends too early"),
        ("", "is empty"),
        ("[]", "must hold one object"),
        ('{"agents": []}', "agents cannot be \\[\\]; write an object"),
        ('{"agents": {}, "agents": {}}', "'agents' is written twice"),
        ('{"x": NaN}', "NaN is not JSON"),
        ('{"x": 1e999}', "too large"),
        ('{"x": "\\ud800"}', "half of a"),
        pytest.param('{"x": ' + "[" * 101 + "]" * 101 + "}", "nested more than 100", id="deep"),
        pytest.param('{"x": "' + "x" * 11_000_000 + '"}', "over the limit of 10 MiB", id="large"),
        ('{"version": 2}', "Upgrade Pepe"),
        ('{"agents": {"a": {"max_iterations": "12"}}}', 'agents.a.max_iterations cannot be "12"; write a whole number'),
        ('{"agents": {"a": {"tools": "bash"}}}', 'agents.a.tools cannot be "bash"; write a list'),
        ('{"agents": {"a": {"tools": [1]}}}', r"agents.a.tools\[0\] cannot be 1"),
        ('{"agents": {"../a": {}}}', "'../a' in agents is not a valid name"),
        ('{"agents": {"a": {"id": "../x"}}}', "agents.a.id cannot be"),
        ('{"agents": {"a": {}, "A": {}}}', "two agents have the name or id 'A'"),
        ('{"agents": {"acme/a": {}}}', 'add "acme": {} under "projects"'),
        ('{"slots": {"memory": "../x"}}', "slots.memory cannot be"),
        ('{"slot_timeouts_ms": {"memory": 0}}', "write a number above 0"),
        ('{"slot_on_failure": {"memory": "never"}}', "write 'auto', 'fallback' or 'error'"),
        ('{"sandbox": "docker"}', 'write {"backend": "docker"}'),
        (
            '{"models": {"m": {"baseurl": "x", "model": "m"}}}',
            "models.m has no 'base_url'; add it, or correct 'baseurl'",
        ),
        ('{"models": {"m": {"base_url": "example.com", "model": "m"}}}', "write a whole URL"),
    ],
)
def test_a_broken_file_is_explained_and_never_overwritten(file, text, complaint):
    file.home.config.write_text(text)
    for attempt in (file.current, lambda: add_project(file, "new")):
        with pytest.raises(ConfigError, match=complaint) as caught:
            attempt()
        assert str(caught.value).startswith(str(file.home.config))
    assert file.home.config.read_text() == text


def test_an_error_never_quotes_a_key(file):
    write_config(file.home, {"models": {"m": {**MODEL, "api_key": ["sk-secret"]}, "n": "sk-secret"}})
    with pytest.raises(ConfigError, match=r"models\.m\.api_key") as caught:
        file.current()
    assert "sk-secret" not in str(caught.value)


def test_unknown_keys_get_a_warning_and_survive_a_write(file, warnings):
    write_config(file.home, {"agnets": 1, "agents": {"a": {"temprature": 1, "slots": {"memroy": "x"}}}})
    add_project(file, "acme")
    assert [warning.partition(": ")[2] for warning in warnings] == [
        "unknown key agnets has no effect. Did you mean 'agents'?",
        "unknown key agents.a.temprature has no effect. Did you mean 'temperature'?",
        "unknown slot agents.a.slots.memroy has no effect. Did you mean 'memory'?",
    ]
    assert json.loads(file.home.config.read_text())["agents"]["a"]["temprature"] == 1


def test_a_write_keeps_references_ids_and_a_link_and_is_private(file, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "sk-secret")
    real = tmp_path / "dotfiles.json"
    real.write_text(json.dumps({"models": {"m": {**MODEL, "api_key": "${KEY}"}}, "agents": {"a": {}}}))
    os.symlink(real, file.home.config)
    derived = file.current().agent("a").id
    save_agent(file, "b", {}, all_tools=[])
    written = json.loads(real.read_text())
    assert (written["version"], written["models"]["m"]["api_key"], written["agents"]["a"]["id"]) == (
        1,
        "${KEY}",
        derived,
    )
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_a_running_supervisor_follows_the_file_and_keeps_the_last_good_one(file, warnings):
    write_config(file.home, {"agents": {"a": {}}})
    file.current()
    write_config(file.home, {"agents": {"bb": {}}})
    assert file.current().agent().name == "bb"
    file.home.config.write_text("{")
    assert file.current().agent().name == file.current().agent().name == "bb"
    [warning] = warnings
    assert "The last good config stays in force" in warning


def test_references_take_a_name_in_any_case_or_an_id(file):
    agents = {"support": {"id": "a_1"}, "acme/support": {"id": "a_2"}}
    write_config(file.home, {"default_agent": "a_1", "projects": {"acme": {"id": "p_1"}}, "agents": agents})
    config = file.current()
    found = [config.agent(*given).id for given in ((), ("SUPPORT",), ("a_2",), ("support", "p_1"), ("p_1/support",))]
    assert found == ["a_1", "a_1", "a_2", "a_2", "a_2"]
    assert config.find_agent("a_1", config.project("acme")) is None


def test_each_sandbox_setting_resolves_on_its_own(file):
    write_config(
        file.home,
        {
            "sandbox": {"backend": "docker", "image": "wide"},
            "projects": {"acme": {"sandbox": {"network": True}}},
            "agents": {"acme/a": {"sandbox": {"image": "narrow"}}},
        },
    )
    settings = file.current().sandbox(Scope.of(file.current().agent("acme/a")))
    assert (settings.backend, settings.image, settings.network) == ("docker", "narrow", True)
