import re
import shlex

import pytest

from pepe.protocol.errors import ConfigError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.plugins import source
from support.cli import write_config


def test_the_remedy_for_a_refusal_works_with_nothing_to_install(pepe, scripted):
    model = scripted("Wrote to [EMAIL_1].")
    pepe.configure({**pepe.config, "models": {"main": {**pepe.config["models"]["main"], "require_redaction": True}}})
    refusal = pepe("run", "Write to ann@example.com", status=2).stderr
    assert not model.requests
    pepe(*shlex.split(re.search("`pepe (.*?)`", refusal)[1]))
    assert pepe("run", "Write to ann@example.com").stdout == "Wrote to ann@example.com.\n"
    assert "ann@" not in str(model.requests)
    assert "plugins" not in pepe.config
    assert "pii_redact" not in pepe("doctor").stdout


def test_settings_are_set_by_project_and_tried(pepe):
    pepe.configure({"projects": {"acme": {}}})
    pepe("privacy", "set", "--pattern", r"policy=POL-\d{2,4}", "--restore-in", "bash")
    pepe("privacy", "set", "--project", "acme", "--packs", "intl,PT", "--no-reversible")
    shown = pepe.json("privacy", "show", "--project", "acme")
    assert (shown["packs"], shown["reversible"], shown["restore_in"]) == (["intl", "pt"], False, ["bash"])
    tried = pepe.json("privacy", "test", "-", "--project", "acme", stdin="\ufeffPOL-12, 912 345 678")
    assert tried == {"text": "[POLICY_1], [PHONE_1]", "values": {"[POLICY_1]": "POL-12", "[PHONE_1]": "912 345 678"}}
    pepe("privacy", "set", "--remove-pattern", "Policy")
    assert pepe("privacy", "test", "POL-12, 912 345 678").stdout == "POL-12, 912 345 678\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("privacy", "set", "--packs", "int"), "Did you mean 'intl'"),
        (("privacy", "set", "--restore-in", "bsh"), "Did you mean 'bash'"),
        (("agent", "add", "a", "--hooks", "pii-redact"), "Did you mean 'pii_redact'"),
    ],
)
def test_bad_input_changes_nothing(pepe, arguments, complaint):
    pepe.configure({})
    assert complaint in pepe(*arguments, status=2).stderr
    assert pepe.config == {}


@pytest.mark.parametrize(
    ("custom", "complaint"),
    [
        ([{"name": "a", "pattern": "("}], r"custom\[0\].pattern .* write a regular expression: missing \)"),
        ([{"name": "a b", "pattern": "x"}], r"custom\[0\].name"),
        ([{"name": "a", "patern": "x"}], "correct 'patern'"),
        ([{"name": "a", "pattern": "x"}, {"name": "A", "pattern": "y"}], "a name of its own"),
    ],
)
def test_a_bad_pattern_is_a_config_error(home, custom, complaint):
    write_config(home, {"hooks": {"pii_redact": {"custom": custom}}})
    with pytest.raises(ConfigError, match=complaint):
        ConfigFile(home).current()


def test_no_plugin_can_take_the_name(pepe):
    (pepe.folder / "PII_redact.py").write_text("def hook(stage, text): pass")
    assert "cannot name a plugin" in pepe("plugin", "install", "PII_redact.py", status=2).stderr
    assert not source.installed(pepe.home)
