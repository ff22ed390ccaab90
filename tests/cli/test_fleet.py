"""A fleet built as a new user would build it: by commands, and by chat with the owner agent."""

import itertools
import json
import os
import pty
from collections import deque

import pytest

from pepe.supervisor.demo.scripted_model import ScriptedModel, call
from support.rig import untimed

PROMPT = "You are a helpful and direct assistant."
MODELS = ("groq-fast", "strong-and-dear", "cheap-and-fast", "everyday")


class Fleet:
    def __init__(self, pepe):
        self.pepe = pepe
        self.steps = deque()
        self.model = ScriptedModel(lambda body: self.steps.popleft() if self.steps else "ready")

    def chat(self, agent, message, *steps, flags=()):
        """The results of the tool calls in `steps`."""
        self.steps.extend([*steps, "Done."])
        done = self.pepe("run", *filter(None, [agent]), message, *flags, "--json")
        events = [json.loads(line) for line in done.stdout.splitlines()]
        assert (events[-1].get("content"), list(self.steps)) == ("Done.", [])
        return [event["output"] for event in events if event["type"] == "tool_result"]

    def agent(self, handle):
        return self.pepe.config["agents"][handle]

    def write(self, **sections):
        config = self.pepe.config
        self.pepe.configure({**config, **{key: {**config.get(key, {}), **new} for key, new in sections.items()}})

    def memory(self, name):
        return self.pepe.home.workspace("default", name) / "MEMORY.md"

    @property
    def asked(self):
        return self.model.requests[-1]

    @property
    def offered(self):
        return [tool["function"]["name"] for tool in self.asked.get("tools", ())]


@pytest.fixture
def fleet(pepe):
    fleet = Fleet(pepe)
    with fleet.model as model:
        flags = ("--base-url", model.base_url, "--api-key", "", "--model", "auto", "--sandbox", "host")
        pepe("setup", "--name", "openrouter", *flags)
        fleet.write(models={name: {"base_url": model.base_url, "model": name} for name in MODELS})
        yield fleet


def manage(action, target, **rest):
    return call("manage_agent", action=action, target=target, **rest)


def test_an_agent_written_by_hand_runs(pepe, fleet):
    entry = {
        "description": "General-purpose helper",
        "model": "openrouter",
        "system_prompt": PROMPT,
        "tools": ["bash", "read_file", "write_file", "web_search"],
        "auto_approve": [],
        "can_message": [],
        "can_manage": None,
        "hooks": [],
        "max_iterations": 12,
        "temperature": None,
    }
    pepe.configure({"models": pepe.config["models"], "agents": {"assistant": entry}})
    fleet.steps.extend(call("read_file", path=str(number)) for number in range(12))
    assert pepe("run", "assistant", "your prompt here").stdout == "(stopped: max iterations reached)\n"
    assert (fleet.offered, list(fleet.steps)) == (entry["tools"], [])


@pytest.mark.slow
def test_a_first_agent_and_the_default(pepe, fleet):
    tools = "bash,read_file,write_file,web_search"
    pepe("agent", "add", "assistant", "--model", "openrouter", "--prompt", PROMPT, "--tools", tools)
    (pepe.folder / "notes.txt").touch()
    assert fleet.chat("assistant", "What files are in this folder?", call("bash", command="ls")) == ["notes.txt\n"]
    assert pepe("agent", "prompt", "assistant").stdout == fleet.asked["messages"][0]["content"] + "\n"
    assert fleet.asked["messages"][0]["content"].startswith(PROMPT)
    pepe("agent", "add", "mute", "--tools", "", "--default")
    fleet.chat(None, "Sum up this repository")
    assert (fleet.offered, untimed(fleet.asked["messages"][-1]["content"])) == ([], "Sum up this repository")
    pepe("agent", "default", "assistant")
    fleet.chat(None, "Sum up this repository")
    assert fleet.offered == tools.split(",")


@pytest.mark.slow
def test_the_owner_builds_a_researcher_and_points_it_at_another_model(pepe, fleet):
    owner = fleet.agent("assistant")
    assert (owner["can_manage"], owner["auto_approve"]) == (["*"], ["*"])
    assert owner["tools"] == [tool["name"] for tool in pepe.json("tools")]
    fleet.chat(
        "assistant",
        "Make an agent named researcher, for careful web research, on openrouter, with web_search and fetch_url.",
        manage("create", "researcher"),
        manage("set_persona", "researcher", value="You research with care."),
        manage("set_model", "researcher", value="openrouter"),
        manage("add_tool", "researcher", value="web_search"),
        manage("add_tool", "researcher", value="fetch_url"),
    )
    fleet.chat("researcher", "Hello")
    assert (fleet.asked["model"], fleet.offered) == ("auto", ["web_search", "fetch_url"])
    assert fleet.asked["messages"][0]["content"].startswith("You research with care.")
    assert not fleet.agent("researcher").get("auto_approve")
    listed, got, *_ = fleet.chat(
        "assistant",
        "Move the researcher to groq-fast.",
        call("manage_agent", action="list"),
        manage("get", "researcher"),
        manage("set_model", "researcher", value="groq-fast"),
        manage("remove_tool", "researcher", value="fetch_url"),
    )
    assert ("researcher" in listed, "You research with care." in got) == (True, True)
    fleet.chat("researcher", "Hello")
    assert (fleet.asked["model"], fleet.offered) == ("groq-fast", ["web_search"])


def test_flags_by_command_and_by_chat(pepe, fleet):
    flags = ("micro_compaction", "capability_nudge", "skill_learning")
    pepe("agent", "add", "support", "--micro-compaction", "--capability-nudge")
    pepe("agent", "add", "ops", "--skill-learning")
    assert [bool(fleet.agent(name).get(flag)) for name in ("support", "ops") for flag in flags] == [1, 1, 0, 0, 0, 1]
    switches = (manage("set_flag", "ops", flag=flag, value="on") for flag in flags[:2])
    fleet.chat("assistant", "Turn on micro compaction and the nudge for ops.", *switches)
    assert all(fleet.agent("ops")[flag] for flag in flags)


@pytest.mark.slow
def test_an_agent_enables_a_tool_for_itself_once_a_person_has_agreed(pepe, fleet):
    pepe("agent", "add", "helper", "--tools", "enable_tool")
    enable = call("enable_tool", name="web_search")
    [refusal] = fleet.chat("helper", "Give yourself web_search.", enable)
    assert "nobody can be asked" in refusal
    fleet.steps.extend([enable, "Done."])
    ours, theirs = pty.openpty()
    process = pepe.start("run", "helper", "Give yourself web_search.", stdin=theirs, stderr=theirs)
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:
        next(seen for seen in itertools.accumulate(iter(lambda: terminal.read(4096), b"")) if b"Choose 1-" in seen)
        assert fleet.agent("helper")["tools"] == ["enable_tool"]
        terminal.write(b"1\n")
        assert process.communicate()[0] == "Done.\n"
    assert fleet.offered == ["enable_tool"]
    fleet.chat("helper", "And now?")
    assert fleet.offered == ["enable_tool", "web_search"]


def test_triage_moves_a_simple_message_to_the_everyday_model(pepe, fleet):
    models = ("--model", "strong-and-dear", "--triage-model", "cheap-and-fast", "--simple-model", "everyday")
    pepe("agent", "add", "assistant", *models, "--prompt", PROMPT, "--tools", "bash,read_file,web_search")
    for verdict, model in (("COMPLEX", "strong-and-dear"), ("SIMPLE", "everyday")):
        fleet.chat("assistant", "Hello", verdict)
        assert [body["model"] for body in fleet.model.requests[-2:]] == ["cheap-and-fast", model]
    assert "triage by cheap-and-fast: simple, so everyday answers" in pepe("traces", "last").stdout


def test_routes_go_one_way(pepe, fleet):
    tools = {"tools": ["send_to_agent", "set_route"]}
    fleet.write(agents={"triage": tools, "billing": tools})
    ask = call("send_to_agent", to="assistant", message="Over to you")
    pepe("agent", "route", "triage", "assistant")
    assert "THE ANSWER" in fleet.chat("triage", "Pass it on.", ask, "THE ANSWER")[0]
    pepe("agent", "route", "triage", "assistant", "--remove")
    refused, _, answered = fleet.chat(
        "triage",
        "Let yourself message billing.",
        ask,
        call("set_route", action="allow", to="billing"),
        call("send_to_agent", to="billing", message="An invoice?"),
        "THE INVOICE",
        flags=("--allow", "set_route"),
    )
    assert (refused.startswith("Error"), "THE INVOICE" in answered) == (True, True)
    assert fleet.chat("billing", "Write back.", call("send_to_agent", to="triage", message="Hi"))[0].startswith("Error")


def test_a_supervisor_trains_support(pepe, fleet):
    supervisor = {"tools": ["manage_agent"], "auto_approve": ["manage_agent"]}
    fleet.write(agents={"supervisor": supervisor, "support": {"tools": ["memory_search"]}})
    fact = "Refunds over 200 need a person."
    training = manage("add_tool", "support", value="send_file"), manage("remember", "support", value=fact)
    message = "Give support send_file, and have it remember the refund rule."
    assert all(result.startswith("Error") for result in fleet.chat("supervisor", message, *training))
    pepe("agent", "manage", "supervisor", "*")
    fleet.chat("supervisor", message, *training)
    assert fact in fleet.chat("support", "What of refunds?", call("memory_search", query="refunds"))[0]
    assert fleet.offered == ["memory_search", "send_file"]


def test_an_agent_renames_itself_and_keeps_its_memory(pepe, fleet):
    remember = call("write_file", path="workspace/MEMORY.md", content="The user likes tea.")
    fleet.chat("assistant", "Your name is scout from now on.", remember, call("rename_agent", new_name="scout"))
    assert (fleet.memory("scout").exists(), fleet.memory("assistant").parent.exists()) == (True, False)
    assert "tea" in fleet.chat(None, "What do I like?", call("memory_search", query="likes"))[0]
    assert "agent scout" in fleet.asked["messages"][0]["content"]


@pytest.mark.slow
def test_a_tenant(pepe, fleet):
    pepe("project", "add", "acme", "--description", "Acme Corp")
    flags = ("--model", "openrouter", "--prompt", "You support Acme.", "--tools", "read_file,web_search")
    pepe("agent", "add", "support", "--project", "acme", *flags)
    fleet.chat("acme/support", "Hello")
    assert pepe("agent", "prompt", "support", "--project", "acme").stdout.startswith("You support Acme.")
    assert [agent["name"] for agent in pepe.json("agent", "list", "--project", "acme")] == ["acme/support"]
    assert [agent["name"] for agent in pepe.json("agent", "list", "--all")] == ["assistant", "acme/support"]
    assert "project" in pepe("agent", "route", "assistant", "acme/support", status=2).stderr
    fleet.chat(None, "Hello")
    assert "agent assistant" in fleet.asked["messages"][0]["content"]


@pytest.mark.slow
def test_every_flag_of_add_and_the_rest_of_an_agents_life(pepe, fleet):
    fleet.write(projects={"acme": {}}, agents={f"acme/{name}": {} for name in "bcxy"})
    acme = ("--project", "acme")
    pepe(
        *("agent", "add", "desk", "--model", "groq-fast", "--prompt", PROMPT, "--tools", "read_file,send_to_agent"),
        *("--description", "The front desk", "--can-message", "b,c", "--can-manage", "x,y", "--hooks", "pii_redact"),
        *("--max-iterations", "12", "--temperature", "0.7", "--triage-model", "cheap-and-fast"),
        *("--simple-model", "everyday", "--langfuse-prompt", "support-persona", "--default", *acme),
    )
    fleet.chat(None, "I am ann@example.com", "COMPLEX", flags=acme)
    system, user = (message["content"] for message in fleet.asked["messages"])
    assert (fleet.asked["model"], fleet.asked["temperature"], user.splitlines()[0]) == (
        "groq-fast",
        0.7,
        "I am [EMAIL_1]",
    )
    assert system.startswith(PROMPT)
    assert "- b\n- c" in system
    pepe("agent", "manage", "desk", "x", "--remove", *acme)
    pepe("agent", "route", "desk", "b", "--remove", *acme)
    pepe("agent", "rename", "acme/c", "courier")
    pepe("agent", "default", "x", *acme)
    pepe("agent", "remove", "y", *acme)
    desk = fleet.agent("acme/desk")
    assert (desk["can_message"], desk["can_manage"]) == (["courier"], [])
    assert [agent["name"] for agent in pepe.json("agent", "list", *acme) if agent["default"]] == ["acme/x"]
