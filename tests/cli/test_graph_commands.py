"""The options and refusals of `pepe graph`, called in this process."""

import json
import re

import pytest
import typer

from pepe.cli import terminal
from pepe.cli.main import build
from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.schedule.attempt import WITHHELD
from support.graph_runs import TARGET, inbox

ASK = {"id": "ask", "type": "human", "ask": "Well?"}


@pytest.fixture
def graph(pepe, scripted, monkeypatch, capfd):
    """Runs `pepe graph …`, and gives what it printed. `graph.add` imports nodes."""
    scripted(agents={"assistant": {}, "other": {}}, projects={"acme": {}})
    monkeypatch.setenv("PEPE_HOME", str(pepe.home.root))
    monkeypatch.setattr(terminal, "reserve_stdout", lambda: None)
    command = typer.main.get_command(build(("graph",)))

    def graph(*words, status=0):
        capfd.readouterr()
        assert (command(["graph", *map(str, words)], standalone_mode=False) or 0) == status
        printed = capfd.readouterr()
        return json.loads(printed.out) if "--json" in words else printed

    def add(*nodes, name="job", agent="assistant", options=()):
        file = pepe.folder / "graph.json"
        file.write_text(json.dumps({"name": name, "agent": agent, "entry": nodes[0]["id"], "nodes": nodes}))
        return graph("import", file, *options)

    graph.add = add
    return graph


def test_an_import_names_every_problem_and_replaces_only_when_told_to(graph, pepe):
    with pytest.raises(UsageError, match=r"(?s)2 problems.*node ask.*nowhere") as refused:
        graph.add({**ASK, "ask": "{{nothing}}", "next": "nowhere"})
    assert "nothing" in str(refused.value)
    assert graph("list", "--json") == []
    with pytest.raises(UsageError, match=r"Cannot read .*absent\.json: No such file"):
        graph("import", pepe.folder / "absent.json")
    graph.add(ASK)
    with pytest.raises(UsageError, match="--overwrite"):
        graph.add(ASK)
    assert graph.add(ASK, options=["--overwrite", "--json"])["replaced"]


def test_show_outlines_draws_and_gives_a_file_that_imports_again(graph, pepe):
    graph.add({"id": "check", "type": "verifier", "prompt": "A\n\x1b[2J", "verdicts": {"ok": "ask", "no": "end"}}, ASK)
    assert (
        "check (verifier) ok -> ask, no -> end\n  prompt:\n    | A\n    | \\x1b[2J\n"
        in graph("show", "assistant", "job")[0]
    )
    assert '-->|"ok"|' in graph("show", "assistant", "job", "--mermaid").out
    (file := pepe.folder / "again.json").write_text(json.dumps(shown := graph("show", "assistant", "job", "--json")))
    graph("import", file, "--overwrite")
    assert graph("show", "assistant", "job", "--json") == shown
    with pytest.raises(UsageError, match="Did you mean 'job'"):
        graph("show", "assistant", "jobs")


def test_inspect_gives_each_long_reply_whole_when_asked_and_still_masks_it(graph, pepe, monkeypatch):
    monkeypatch.setenv("SOME_KEY", secret := "sk-in-the-middle-0123")
    document = pepe.config
    document["models"]["keyed"] = {"base_url": "http://127.0.0.1:9/v1", "model": "m", "api_key": "${SOME_KEY}"}
    pepe.configure(document)
    graph.add({**ASK, "next": "ask"})
    run_id = graph("run", "assistant", "job", "--json")["id"]
    answers = [f"{letter * 3000} {secret} {letter * 3000}" for letter in "ab"]
    answers.append("c" * 5000)
    for answer in answers:
        graph("resume", run_id, answer)
    monkeypatch.delenv("SOME_KEY")
    assert all(len(step["reply"]) < 2100 for step in graph("inspect", run_id, "--json")["history"])
    whole = [answer.replace(secret, "[secret]") for answer in answers]
    assert [step["reply"] for step in graph("inspect", run_id, "--full", "--json")["history"]] == whole
    assert whole[0] in graph("inspect", run_id, "--full").out


def test_runs_are_paged_and_filtered(graph):
    places = [("assistant", "job"), ("assistant", "Second"), ("other", "job")]
    for agent, name in places:
        graph.add(ASK, agent=agent, name=name)
    first, second, third = (graph("run", *place, "--json")["id"] for place in places)
    assert graph("cancel", first, "--json")["status"] == "cancelled"

    def ids(*options):
        return [run["id"] for run in graph("runs", *options, "--json")]

    assert (ids("--limit", 2), ids("--limit", 2, "--page", 2)) == ([third, second], [first])
    assert "--page 2" in graph("runs", "--limit", 2).err
    assert ids("--agent", "assistant") == [second, first]
    assert (ids("--graph", "job"), ids("--graph", "SECOND")) == ([third, first], [second])
    assert ids("--status", "waiting_human", "--agent", "assistant") == [second]
    assert ids("--project", "acme") == []
    assert "Did you mean 'job'?" in graph("runs", "--graph", "jbo").err
    with pytest.raises(UsageError, match="Did you mean 'waiting_human'"):
        graph("runs", "--status", "waiting")
    with pytest.raises(UsageError, match="in project acme"):
        graph("resume", second, "yes", "--project", "acme")
    with pytest.raises(PepeError, match="already over"):
        graph("resume", first, "yes")


def test_a_failed_run_exits_1_and_its_history_says_where(graph):
    graph.add({**ASK, "next": "save"}, {"id": "save", "type": "tool", "tool": "bash", "args": {"command": "true"}})
    run_id = graph("run", "assistant", "job", "--json")["id"]
    with pytest.raises(UsageError, match="waits for an answer"):
        graph("resume", run_id)
    assert "bash was refused" in graph("resume", run_id, "go", "--json", status=1)["error"]
    steps = graph("inspect", run_id, "--json")["history"]
    assert [(step["node"], step["reply"], bool(step["error"]), len(step["traces"])) for step in steps] == [
        ("ask", "go", False, 0),
        ("save", "", True, 1),
    ]
    assert "class n1,n2 visited" in graph("inspect", run_id, "--mermaid").out


def test_a_rehearsal_lacks_the_tools_that_a_scheduled_run_lacks(graph, scripted):
    model = scripted("Done.")
    graph.add({"id": "work", "type": "agent", "prompt": "Go."})
    assert "has no effect" in graph("run", "assistant", "job", "--unattended", "--input", "unread").err
    offered = {tool["function"]["name"] for tool in model.requests[0]["tools"]}
    assert "bash" in offered
    assert not offered & WITHHELD


def test_replacing_a_scheduled_graph_says_that_its_approvals_lapse(graph):
    save = {"id": "save", "type": "tool", "tool": "bash", "args": {"command": "true"}}
    graph.add(save)
    job = graph("schedule", "assistant", "job", "--schedule", "0 2 * * *", "--allow", "bash", "--json")
    assert "pepe cron allow" not in graph.add(save, options=["--overwrite"]).err
    changed = graph.add({**save, "args": {"command": "false"}}, options=["--overwrite"])
    assert f"`pepe cron allow {job['id']} bash`" in changed.err


def test_removing_a_graph_disables_its_schedules_and_lets_its_runs_finish(graph, pepe):
    graph.add(ASK)
    run_id = graph("run", "assistant", "job", "--json")["id"]
    job_id = graph("schedule", "assistant", "job", "--schedule", "0 2 * * *", "--json")["id"]
    assert re.search(f"can still finish: {run_id}.*\n.*disabled.*{job_id}", graph("remove", "assistant", "job").out)
    assert graph("list", "--json") == []
    assert [job["enabled"] for job in pepe.json("cron", "list")] == [False]
    assert graph("resume", run_id, "still here").out == "still here\n"
    assert [run["id"] for run in graph("runs", "--graph", "job", "--json")] == [run_id]


def test_a_run_delivers_each_stop_once_to_a_target_that_is_checked_first(graph, monkeypatch):
    graph.add(ASK)
    with pytest.raises(UsageError, match="Did you mean 'telegram'"):
        graph("run", "assistant", "job", "--deliver", "telegarm:1")
    assert graph("runs", "--json") == []
    warned = graph("run", "assistant", "job", "--deliver", "Telegram:1").err
    assert re.search(r"(?s)no telegram channel.*\[1\] ask.*telegram:1 was not told", warned)
    texts, (run,) = inbox(monkeypatch), graph("runs", "--json")
    assert (run["deliver"], run["delivery"]) == (TARGET, "failed")
    assert graph("resume", run["id"], "--json")["delivery"] == "delivered"
    assert graph("resume", run["id"], "Fine.").out == "Fine.\n"
    assert ("Well?" in texts[0], texts[1:]) == (True, ["Fine."])


def test_a_removed_agents_graphs_and_runs_are_shown_and_can_be_moved_or_ended(graph, pepe):
    graph.add(ASK, agent="other")
    run = graph("run", "other", "job", "--json")
    pepe("agent", "remove", "other")
    gone = run["agent_id"]
    assert [item["agent"] for item in graph("list", "--json") + graph("runs", "--json")] == [f"(removed, {gone})"] * 2
    assert f"pepe graph remove {gone} job" in graph("list").err
    assert f"graph job of (removed, {gone})" in graph("show", gone, "job").out
    with pytest.raises(UsageError, match="no agent"):
        graph("run", gone, "job")
    (file := pepe.folder / "moved.json").write_text(json.dumps(graph("show", gone, "job", "--json")))
    graph("import", file, "--agent", "assistant")
    assert graph("remove", gone, "job", "--json")["unfinished_runs"] == [run["id"]]
    assert [item["agent"] for item in graph("list", "--json")] == ["assistant"]
    assert graph("cancel", run["id"], "--json")["status"] == "cancelled"


def test_an_import_for_a_stand_in_says_how_to_keep_the_graph(graph, pepe):
    assert "stands in" not in graph.add(ASK).err
    assert "`pepe agent add acme/assistant`" in graph.add(ASK, options=["--project", "acme"]).err
    pepe("agent", "add", "acme/assistant")
    assert graph("run", "acme/assistant", "job", "--json")["status"] == "waiting_human"
