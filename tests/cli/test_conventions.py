"""What holds for every command, so that knowing one is knowing all."""

import json
import re
from collections import defaultdict

import pytest
import typer
from cli_reference import walk

from pepe.cli import help_pages, terminal
from pepe.cli.main import build
from pepe.protocol.errors import UsageError

ROOT = typer.main.get_command(build())
COMMANDS = dict(walk(ROOT))
PARAMETERS = [(path, one) for path, command in COMMANDS.items() for one in command.params if not one.hidden]
OPTIONS = [(path, one) for path, one in PARAMETERS if one.param_type_name == "option"]
# Released before these rules: a flag that takes another kind of value here than elsewhere.
OTHER_VALUE = {
    "--model": ("pepe setup", "pepe model add"),
    "--host": ("pepe serve",),
    "--secret": ("pepe plugin config", "pepe channel add", "pepe channel set"),
    "--network": ("pepe setup",),
}


def having(flag):
    found = [(path, one) for path, one in OPTIONS if flag in one.opts]
    assert found
    return found


def called(capsys, *words):
    with pytest.raises(SystemExit) as ended:
        ROOT(list(words), prog_name="pepe")
    return (ended.value.code, *capsys.readouterr())


def test_every_command_argument_and_option_is_explained_in_a_sentence():
    texts = [(path, one.name, one.help) for path, one in PARAMETERS]
    texts += [(path, "", command.help) for path, command in COMMANDS.items()]
    assert [(path, name) for path, name, text in texts if not (text or "").endswith(".")] == []


def test_a_value_is_shown_as_a_word_in_capitals_or_as_its_choices():
    shown = [(path, help_pages.placeholder(one)) for path, one in PARAMETERS]
    assert [(path, word) for path, word in shown if word != word.upper() and "|" not in word] == []


def test_a_flag_takes_the_same_kind_of_value_everywhere():
    words = defaultdict(set)
    for path, one in OPTIONS:
        word = help_pages.placeholder(one)
        if word and "|" not in word and path not in OTHER_VALUE.get(one.opts[0], ()):
            words[one.opts[0]].add(word)
    assert {flag: found for flag, found in words.items() if len(found) > 1} == {}


@pytest.mark.parametrize(
    ("flag", "written", "usual", "others"),
    [
        ("--json", "--json", "Print JSON.", {"run", "goal", "flow run", "graph show", "slot call"}),
        ("--project", "--project PROJECT", "For this project.", {"skill install"}),
        ("--agent", "--agent AGENT", "For this agent.", {"channel add", "channel set", "graph import"}),
        ("--all", "--all", "For every project.", {"plugin revoke"}),
        ("--yes", "-y, --yes", "Agree without being asked.", set()),
        ("--limit", "--limit N", "The most to show.", set()),
        ("--output", "-o, --output FILE", "Write to this file.", {"backup"}),
        ("--allow", "--allow TOOL", "Approve a tool here, even after outside content.", set()),
    ],
)
def test_a_shared_flag_reads_the_same_except_where_it_has_more_to_say(flag, written, usual, others):
    assert {help_pages.row(one)[0] for _, one in having(flag)} == {written}
    assert {path.removeprefix("pepe ") for path, one in having(flag) if one.help != usual} == others


def test_force_is_what_replaces():
    assert all(one.opts[0] == "--force" for _, one in having("--overwrite"))
    assert all(one.is_flag and not one.default for _, one in having("--force"))


def test_a_time_has_its_unit_in_the_flag_or_in_the_value():
    for path, one in OPTIONS:
        word = help_pages.placeholder(one)
        assert word not in ("SECONDS", "MINUTES", "MS", "DURATION"), path
        if word and re.search("-(ms|min|minutes|days|mb)$", one.opts[0]):
            assert word == "N", path
        elif word and re.search("timeout|every", one.opts[0]):
            assert word == "TIME", path


def test_the_help_itself_says_what_can_be_repeated():
    assert [(path, one.name) for path, one in OPTIONS if re.search("repeatable|be repeated", one.help)] == []
    assert all("Can be repeated." in help_pages.row(one)[1] for _, one in having("--allow"))


def test_what_can_be_added_can_be_listed_and_removed():
    for path in COMMANDS:
        noun, _, verb = path.rpartition(" ")
        assert verb not in ("ls", "rm", "delete", "get", "info", "create"), path
        if verb in ("add", "install", "import", "promote"):
            ending = "cancel" if noun == "pepe watch" else "remove"  # its record stays
            assert {f"{noun} list", f"{noun} {ending}"} <= set(COMMANDS), path


def test_every_list_and_show_has_json():
    readers = {path for path in COMMANDS if path.endswith((" list", " show"))}
    # This one prints a file as it is.
    assert readers - {path for path, _ in having("--json")} == {"pepe skill show"}


def test_help_is_an_answer_and_is_not_cut(capsys):
    for path in COMMANDS:
        code, out, err = called(capsys, *path.split()[1:], "--help")
        assert (code, err) == (0, ""), path
        assert out.startswith(f"Usage: {path} [OPTIONS]")
        assert not re.search(r"[a-z]\.\.\.$|<\w+>|\[\[", out, re.MULTILINE), path


def test_the_first_page_starts_with_what_a_newcomer_needs(capsys):
    assert re.search(r"\n\nStart here:\n  demo .*\n  setup .*\nAgents:\n", called(capsys, "-h")[1], re.DOTALL)


def test_an_unknown_flag_is_bad_usage_for_every_command(capsys):
    for path in COMMANDS:
        code, out, err = called(capsys, *path.split()[1:], "--zzz")
        assert (code, out) == (2, ""), path
        assert re.fullmatch(f"error: .*\\.\nSee `{path} --help`.\n", err)


@pytest.mark.parametrize(
    ("words", "cause", "page"),
    [
        ("agnt", "Did you mean 'agent'?", "pepe"),
        ("agent show", "Missing argument AGENT.", "pepe agent show"),
        ("agent list --project", "'--project' requires an argument.", "pepe agent list"),
        ("usage --limit", "'--limit' requires an argument.", "pepe usage"),
        ("traces --limit 0", "'--limit'", "pepe traces"),
        ("cron add", "'--schedule'", "pepe cron add"),
        ("doctor \x1b[2J", "extra argument", "pepe doctor"),
    ],
)
def test_bad_usage_names_its_cause_and_the_help_to_read(capsys, words, cause, page):
    code, out, err = called(capsys, *words.split())
    first, second = err.splitlines()
    assert (code, out, second) == (2, "", f"See `{page} --help`.")
    assert (first[:7], cause in first, "\x1b" in first) == ("error: ", True, False)


def test_an_id_that_starts_with_a_dash_is_not_taken_for_a_call_for_help(capsys):
    assert called(capsys, "channel", "allow", "-1h")[2].startswith("error: Missing argument ID.")


def test_a_noun_alone_is_bad_usage_and_shows_its_verbs(capsys):
    code, out, err = called(capsys, "agent")
    assert (code, out, "\n  remove " in err) == (2, "", True)


@pytest.fixture
def fresh(home, monkeypatch):
    monkeypatch.setenv("PEPE_HOME", str(home.root))
    monkeypatch.setattr(terminal, "reserve_stdout", lambda: None)


@pytest.mark.usefixtures("fresh")
def test_an_empty_list_leaves_stdout_empty_and_says_what_to_do(capsys):
    for noun in (path.split()[1] for path in COMMANDS if path.endswith(" list")):
        if noun not in ("project", "slot"):  # never empty
            code, out, err = called(capsys, noun, "list")
            assert (code, out, "pepe " in err) == (0, "", True), noun
            assert json.loads(called(capsys, noun, "list", "--json")[1]) == [], noun


@pytest.mark.usefixtures("fresh")
@pytest.mark.parametrize("noun", ["agent", "project", "session", "skill", "plugin", "flow", "watch", "channel"])
def test_an_unknown_name_is_bad_usage_and_points_to_the_list(noun):
    with pytest.raises(UsageError, match=f"'zz'.*See `pepe {noun} list"):
        ROOT([noun, "show", "zz"])


@pytest.mark.usefixtures("fresh")
def test_all_projects_and_one_project_are_never_taken_together_in_silence(capsys):
    for path in {path for path, _ in having("--all")} - {"pepe plugin revoke", "pepe model list"}:
        with pytest.raises(UsageError, match="--all covers every project"):
            ROOT([*path.split()[1:], "--all", "--project", "default"])
    assert "warning: --all covers" in called(capsys, "model", "list", "--all", "--project", "default")[2]
