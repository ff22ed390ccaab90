import errno
import os

import pytest

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.agents import remove_project, rename_agent, rename_project
from pepe.supervisor.config import file as config_file

MODEL = {"base_url": "http://127.0.0.1:1/v1", "model": "m"}


def test_an_agent_keeps_its_id_files_place_and_links(configured, home, raw, put):
    file = configured(
        projects={"acme": {"default_agent": "old"}},
        default_agent="OLD",
        models={"m": {**MODEL, "api_key": "file:projects/default/agents/old/key"}},
        agents={
            "default/old": {"can_manage": ["Old"], "_note": "old"},
            "peer": {"can_message": ["default/OLD"], "can_manage": ["old", "peer"]},
            "acme/old": {},
            "acme/peer": {"can_message": ["old"]},
        },
    )
    was = file.current().agent("old")
    put(home.workspace("default", "old"), "tea")
    rename_agent(file, "OLD", "new")
    config, after = file.current(), raw()
    assert (config.agent().handle, config.agent().id) == ("new", was.id)
    assert list(after["agents"]) == ["new", "peer", "acme/old", "acme/peer"]
    assert after["agents"]["new"] == {"id": was.id, "can_manage": ["new"], "_note": "old"}
    assert config.routes(config.agent("peer")) == [config.agent("new")]
    assert after["agents"]["peer"]["can_manage"] == ["new", "peer"]
    assert (after["agents"]["acme/peer"]["can_message"], config.agent(None, "acme").name) == (["old"], "old")
    assert after["models"]["m"]["api_key"] == "file:projects/default/agents/new/key"
    assert (home.workspace("default", "new") / "MEMORY.md").read_text() == "tea"
    assert not home.workspace("default", "old").exists()


def test_a_project_keeps_its_agents_connections_and_files(configured, home, raw, put):
    file = configured(
        projects={"acme": {"default_agent": "ACME/b", "default_model": "acme/own"}},
        models={"main": MODEL, "Acme/own": {**MODEL, "model": "acme/own", "fallbacks": ["acme/spare", "main"]}}
        | {"acme/spare": MODEL},
        agents={
            "acme/a": {"can_message": ["acme/b"], "triage_model": "acme/spare", "simple_model": "own"},
            "ACME/b": {"can_manage": ["acme/A"], "fallbacks": ["acme/spare"], "model": "acme/own"},
        },
    )
    ids = [item.id for item in (*file.current().projects, *file.current().agents)]
    put(home.shared("acme"), "prices")
    rename_project(file, "acme", "beta")
    config, after = file.current(), raw()
    assert [item.id for item in (*config.projects, *config.agents)] == ids
    assert after["models"]["beta/own"].pop("model") == "acme/own"  # the provider's name for it
    assert "acme" not in str(after).lower()
    assert [item.name for item in config.chain(config.agent("beta/a"))] == ["beta/own", "beta/spare", "main"]
    assert config.routes(config.agent("beta/a")) == [config.agent(None, "beta")]
    assert (home.shared("beta") / "MEMORY.md").read_text() == "prices"
    assert not home.project("acme").exists()


def test_a_name_that_meant_nobody_is_not_picked_up(configured, raw):
    file = configured(
        projects={"acme": {}},
        agents={
            "old": {},
            "peer": {"can_message": ["Ghost", "other"], "can_manage": ["default/ghost"]},
            "acme/a": {"can_message": ["beta/b", "ghost"]},
            "acme/b": {},
        },
    )
    assert len(rename_agent(file, "old", "ghost").warnings) == 2
    assert len(rename_project(file, "acme", "beta").warnings) == 1
    agents = raw()["agents"]
    assert (agents["peer"]["can_message"], agents["peer"]["can_manage"]) == (["other"], [])
    assert agents["beta/a"]["can_message"] == ["ghost"]


@pytest.mark.parametrize(
    ("rename", "old", "new", "complaint"),
    [
        (rename_agent, "a", "b", "already exists"),
        (rename_agent, "a", "B", "differs only by case"),
        (rename_agent, "a", "A", "differs only by case"),
        (rename_agent, "a", "../x", "cannot name"),
        (rename_agent, "a", "", "cannot name"),
        (rename_agent, "a", "acme/x", "nothing crosses"),
        (rename_agent, "a", "a_theirs", "is an id"),
        (rename_agent, "a", "ghost", "default_agent of the installation names 'ghost'"),
        (rename_project, "default", "x", "cannot be renamed"),
        (rename_project, "acme", "Default", "differs only by case"),
        (rename_project, "acme", "../x", "cannot name"),
        (rename_project, "acme", "p_other", "is an id"),
        (rename_project, "acne", "x", "Did you mean 'acme'"),
    ],
)
def test_a_refused_rename_moves_nothing(configured, home, put, everything, rename, old, new, complaint):
    file = configured(
        default_agent="ghost",
        projects={"acme": {}, "other": {"id": "p_other"}},
        agents={"a": {}, "b": {}, "acme/c": {"id": "a_theirs"}},
    )
    for project, name in (("default", "a"), ("default", "b"), ("acme", "c")):
        put(home.workspace(project, name), name)
    before = everything()
    with pytest.raises(UsageError, match=complaint):
        rename(file, old, new)
    assert everything() == before


def test_a_folder_at_the_target_is_set_aside_whole(configured, home, put):
    file = configured(agents={"old": {}})
    put(home.workspace("default", "old"), "mine")
    put(home.workspace("default", "new"), "left over", "SOUL.md")
    (warning,) = rename_agent(file, "old", "new").warnings
    (kept,) = home.kept.glob("*/new/SOUL.md")
    assert (str(kept.parent) in warning, kept.read_text()) == (True, "left over")
    assert os.listdir(home.workspace("default", "new")) == ["MEMORY.md"]


@pytest.mark.parametrize("failing", ["the write", "the last move"])
@pytest.mark.parametrize(
    "change",
    [
        lambda file: rename_agent(file, "acme/old", "new"),
        lambda file: rename_project(file, "acme", "new"),
        lambda file: remove_project(file, "acme", force=True),
    ],
)
def test_a_failure_on_the_way_is_undone(configured, home, put, everything, monkeypatch, failing, change):
    file = configured(projects={"acme": {}}, agents={"acme/old": {"id": "a_old"}})
    for folder in (home.workspace("acme", "old"), home.workspace("acme", "new"), home.project("new")):
        put(folder, folder.name)
    put(home.command_home("a_old"), "history")
    before, real_rename, moves = everything(), os.rename, []

    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    def second_fails(source, target):
        moves.append(source)
        return (fail if len(moves) == 2 else real_rename)(source, target)

    if failing == "the write":
        monkeypatch.setattr(config_file, "replace_file", fail)
    else:
        monkeypatch.setattr(os, "rename", second_fails)
    with pytest.raises(PepeError, match="No space left"):
        change(file)
    assert everything() == before
    assert (home.command_home("a_old") / "MEMORY.md").exists()


def test_the_stand_in_can_be_renamed_and_a_handwritten_namesake_gets_another_id(configured, raw):
    file = configured()
    stand_in = file.current().agent()
    rename_agent(file, "assistant", "scout")
    config = configured(**{**raw(), "agents": {**raw()["agents"], "assistant": {}}}).current()
    assert (config.agent().name, config.agent().id) == ("scout", stand_in.id)
    assert config.agent("assistant").id != stand_in.id


def test_only_references_follow_a_folder(configured, raw):
    def document(reference):
        text, secrets = "file:projects/default/agents/old/key", {"p": {"secrets": {"K": reference}}}
        return {
            "models": {"m": {**MODEL, "base_url": reference, "headers": {"X": reference}}},
            "mcp": {"s": {"command": "s", "args": [text], "env": {"K": reference}}, "r": {"url": reference}},
            "plugins": {**secrets, "q": {"settings": {"database": text}}},
            "projects": {"acme": {"id": "p_acme", "plugins": secrets, "description": "file:~\0"}},
        }

    agents = {"old": {}, "acme/theirs": {"system_prompt": "file:~\0"}}
    rename_agent(configured(**document("file:projects/default/agents/old/key"), agents=agents), "old", "new")
    assert raw().items() >= document("file:projects/default/agents/new/key").items()
