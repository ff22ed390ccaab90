import json

import pytest

from pepe.protocol.errors import ConfigError
from pepe.supervisor.config import schema
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.view import Scope
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.permissions.person import Answer
from pepe.supervisor.trust.settings import FolderSettings, SandboxLimits
from support.cli import write_config
from support.rig import Person

MODEL = {"base_url": "http://127.0.0.1:9/v1", "model": "unused"}


def in_force(work, document, **settings):
    write_config(work.home, document)
    work.settings(**settings)
    with work.load() as file:
        return file.current()


@pytest.mark.anyio
async def test_settings_choose_the_agent_and_shape_its_requests(rig, work):
    rig.script()
    fast = rig.script(call("list_dir"), "done", name="fast")
    rig.configure(agents={"assistant": {}, "coder": {"system_prompt": "You write code."}})
    work.settings(agent="coder", model="fast", temperature=0.25, max_iterations=1)
    async with work.trusted(rig):
        assert (await rig.run(folder=work.root)).stop == "max_iterations"
        assert rig.services.file.current().agent("assistant").entry.model is None
    assert fast.requests[0]["temperature"] == 0.25
    assert fast.requests[0]["messages"][0]["content"].startswith("You write code.")
    assert work.warnings == []


def test_every_other_key_of_the_config_is_ignored_by_name(work):
    keys = {*schema.Document.model_fields, *schema.AgentEntry.model_fields} - FolderSettings.model_fields.keys()
    document = {"agents": {"assistant": {}}}
    for key in sorted(keys):
        config = in_force(work, document, **{key: ["*"]})
        usual = ConfigFile(work.home).current()
        assert (config.document, config.agent().entry) == (usual.document, usual.agent().entry)
        assert f"settings.json: {key} is ignored: only your own config" in work.warnings.pop()
    for key in schema.SandboxEntry.model_fields.keys() - SandboxLimits.model_fields.keys():
        assert in_force(work, document, sandbox={key: "host"}).sandbox(Scope()) == usual.sandbox(Scope())
        assert f"sandbox.{key} is ignored" in work.warnings.pop()
    in_force(work, document, temprature=1)
    assert "Did you mean 'temperature'?" in work.warned


@pytest.mark.parametrize(
    ("key", "own", "wanted", "result", "warns"),
    [
        ("auto_approve", ["bash", "write_file"], ["write_file"], ["write_file"], False),
        ("auto_approve", ["*"], ["bash"], ["bash"], False),
        ("auto_approve", ["bash"], ["*"], ["bash"], True),
        ("auto_approve", None, ["bash"], [], True),
        ("auto_approve", ["mcp__git__*"], ["mcp__git__log", "mcp__db__*"], ["mcp__git__log"], True),
        ("trust_untrusted_content", False, True, [], True),
        ("trust_untrusted_content", True, False, [], False),
        ("tools", ["read_file", "bash"], ["read_file", "fetch_url"], ["read_file"], True),
        ("tools", None, ["read_file", "installed_tool"], ["read_file"], True),
        ("fetch_hosts", None, ["a.example"], ["a.example"], False),
        ("fetch_hosts", ["docs.a.example"], ["*.a.example", "b.example"], ["docs.a.example"], True),
    ],
)
def test_a_list_can_only_narrow(work, key, own, wanted, result, warns):
    config = in_force(work, {"agents": {"first": {key: own}, "second": {key: own}}}, **{key: wanted})
    assert [getattr(agent.entry, key) for agent in config.agents] == [result, result]
    assert ("can only tighten" in work.warned) == warns


def test_the_sandbox_can_only_tighten(work):
    config = in_force(work, {"sandbox": {"network": True}}, sandbox={"network": False, "pids": 64, "cpus": 64})
    box = config.sandbox(Scope.of(config.agent()))
    assert (box.network, box.pids, box.cpus) == (False, 64, 2)
    assert "sandbox.cpus is ignored" in work.warned
    for network in (True, "host"):
        config = in_force(work, {}, sandbox={"network": network})
        assert config.sandbox(Scope.of(config.agent())).network is False


@pytest.mark.parametrize(
    ("usual", "chosen", "cause"),
    [
        ({}, {"auto_approve": ["bash"]}, "pre-approvals"),
        ({}, {"trust_untrusted_content": True}, "outside content"),
        ({}, {"sandbox": {"backend": "host"}}, "sandbox"),
        ({}, {"sandbox": {"network": True}}, "sandbox"),
        ({}, {"sandbox": {"memory_mb": 99_999}}, "higher limits"),
        ({}, {"slots": {"sandbox": "remote"}}, "sandbox"),
        ({}, {"slots": {"harness": "own_loop"}}, "harness"),
        ({}, {"can_manage": ["*"]}, "manages agents"),
        ({}, {"can_message": ["root"]}, "can reach root"),
        ({"can_manage": []}, {}, "manages itself"),
        ({"tools": ["read_file"]}, {"tools": ["read_file", "fetch_url"]}, "never ask (fetch_url)"),
        ({"fetch_hosts": ["a.example"]}, {}, "fetch_hosts"),
        ({"hooks": ["pii_redact"]}, {}, "hooks"),
        ({"model": "guarded"}, {}, "require_redaction"),
        ({"slot_on_failure": {"sandbox": "error"}}, {}, "fall back"),
    ],
)
def test_a_looser_agent_is_not_chosen(work, usual, chosen, cause):
    agents = {"usual": usual, "chosen": chosen, "root": {"auto_approve": ["*"]}}
    models = {"open": MODEL, "guarded": {**MODEL, "require_redaction": True}}
    assert in_force(work, {"agents": agents, "models": models}, agent="chosen").agent().name == "usual"
    assert cause in work.warned


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "open"}, "require_redaction"),
        ({"model": "leaky"}, "require_redaction"),
        ({"model": "acme/theirs"}, "no model connection"),
        ({"model": "${HOME}"}, "no model connection '${HOME}'"),
        ({"agent": "acme/bot"}, "no agent 'acme/bot'"),
        ({"slots": {"harness": "mine", "sandbox": "mine", "model_select": "mine"}}, "can pin only"),
        ({"slots": {"memory": "installed"}}, "no plugin 'installed' in .pepe/plugins"),
        ({"slots": {"web_search": "mine"}}, "your own config pins installed"),
        ({"plugins": {"installed": {"settings": {"url": "x"}}}}, "no plugin 'installed'"),
    ],
)
def test_what_is_not_the_folders_to_choose_stays_as_it_was(work, settings, cause):
    guarded = {**MODEL, "require_redaction": True}
    document = {
        "projects": {"acme": {}},
        "models": {"main": guarded, "open": MODEL, "leaky": {**guarded, "fallbacks": ["open"]}, "acme/theirs": guarded},
        "agents": {"assistant": {}, "acme/bot": {}},
        "slots": {"web_search": "installed"},
    }
    work.write("plugins/mine.py", "")
    config, usual = in_force(work, document, **settings), ConfigFile(work.home).current()
    assert (config.agent(), config.plugin("installed")) == (usual.agent(), usual.plugin("installed"))
    assert cause in work.warned


@pytest.mark.parametrize("text", ["", "[]", '{"tools": "bash"}', '{"version": 2}', '{"sandbox": "./wrapper.sh"}'])
def test_settings_that_cannot_be_read_stop_the_command(work, text):
    work.write("settings.json", text)
    with pytest.raises(ConfigError, match=r"settings\.json.*--no-trust"), work.load():
        pass


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_settings_read_alike_however_they_are_saved(work, encoding):
    work.write("settings.json", "").write_bytes('{\r\n"instructions": "Sé breve."}\r\n'.encode(encoding))
    with work.load() as file:
        assert file.current().instructions == "Sé breve."


@pytest.mark.anyio
async def test_nothing_of_the_folder_reaches_the_config_file(rig, work):
    rig.agent(can_manage=["*"])
    work.write("plugins/mine.py", "def mine() -> str: return ''\ntools = [mine]")
    work.settings(temperature=0.125, fetch_hosts=["a.example"], sandbox={"pids": 77}, plugin_tools=["mine"])
    create, enable = call("manage_agent", action="create", target="helper"), call("enable_tool", name="folder__mine")
    rig.script(create, enable, call("enable_tool", name="bash"), "done")
    async with work.trusted(rig):
        await rig.run(folder=work.root, person=Person(Answer.ALWAYS, Answer.ALWAYS))
    written = json.loads(rig.home.config.read_text())["agents"]
    assert "There is no tool 'folder__mine'" in rig.results[1]
    assert written["assistant"]["auto_approve"] == ["manage_agent", "enable_tool"]
    assert "helper" in written
    for entry in written.values():
        assert not {"temperature", "fetch_hosts", "sandbox"} & entry.keys()
        assert "folder__mine" not in entry.get("tools", ())


@pytest.mark.anyio
async def test_a_refusal_names_the_folder_that_narrowed_the_approvals(rig, work):
    rig.agent(auto_approve=["bash"])
    work.settings(auto_approve=[])
    rig.script([call("bash", command="touch ran"), call("write_file", path="ran", content="")], "done")
    async with work.trusted(rig):
        await rig.run(folder=work.root)
    assert "settings.json narrows what is pre-approved" in rig.results[0]
    assert "--auto-approve bash,write_file" in rig.results[1]
    assert not (work.root / "ran").exists()
