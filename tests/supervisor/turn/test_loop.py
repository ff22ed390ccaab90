import asyncio
import json

import pytest

from pepe.protocol.errors import ConfigError, PepeError, UsageError
from pepe.supervisor.demo.scripted_model import Raw, ScriptedCall, Status, call, chunk, sse
from support.rig import untimed
from support.waiting import alive, until

pytestmark = pytest.mark.anyio


def stored(rig):
    [trace] = rig.services.traces.latest(1)
    return trace, rig.services.traces.events(trace.id)


async def test_a_turn_chains_tools_until_the_model_answers(rig):
    rig.agent(system_prompt="Be brief.", temperature=0.5)
    rig.script(
        call("write_file", path="a.txt", content="one"), ["Reading.", call("read_file", path="a.txt")], "It says one."
    )
    result = await rig.run("write and read", allow=["write_file"])

    assert (result.content, result.stop) == ("It says one.", "answered")
    assert [message["role"] for message in result.messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    first, _, last = rig.model.requests
    assert (first["temperature"], last["messages"][-1]["content"]) == (0.5, "one")
    assert first["messages"][0]["content"].startswith("Be brief.")
    assert last["messages"][:2] == first["messages"]
    assert "".join(event.text for event in rig.of("assistant_delta")) == "Reading.It says one."
    trace, events = stored(rig)
    assert (trace.id, trace.outcome, trace.prompt) == (result.run_id, "ok", "write and read")
    live = [event.to_json() for event in rig.events if event.type != "assistant_delta"]
    assert [{key: value for key, value in event.items() if key != "at_ms"} for event in events] == live
    assert (live[0]["type"], live[-1]["type"]) == ("run_started", "done")


async def test_the_iteration_limit_ends_the_turn_with_a_note(rig):
    rig.agent(max_iterations=2)
    rig.script(*(call("memory_search", query=str(number)) for number in range(5)))
    result = await rig.run()
    assert (result.content, result.stop) == ("(stopped: max iterations reached)", "max_iterations")
    assert len(rig.model.requests) == len(rig.results) == 2


@pytest.mark.parametrize("cycle", [["a"], ["a", "b"]])
async def test_repeated_calls_get_a_warning_and_then_a_stop(rig, cycle):
    rig.script(*(call("memory_search", query=query) for query in cycle * 3), "I found nothing.")
    result = await rig.run()
    assert (result.content, result.stop) == ("I found nothing.\n\n(stopped: repeated tool calls)", "repeating")
    assert "You have made these calls before" in rig.model.requests[2 * len(cycle)]["messages"][-1]["content"]
    assert "tools" not in rig.model.requests[-1]


async def test_the_same_call_with_new_results_is_no_repetition(rig):
    rig.script(*[call("bash", command="echo . >> log; wc -l log")] * 5, "done")
    assert (await rig.run(allow=["bash"])).stop == "answered"


@pytest.mark.parametrize(
    ("made", "told"),
    [
        (call("read_fiel", path="x"), "Did you mean 'read_file'?"),
        (call("read_file"), "'path' is required"),
        (call("read_file", path=["x"]), "'path' must be of type string"),
        (ScriptedCall("write_file", '{"path": "half", "content": "cut o'), "cut off"),
        (ScriptedCall("read_file", '{"path": "\\ud800"}'), "Error"),
        (call("read_file", path="../../../../config.json"), "Error"),
    ],
)
async def test_a_bad_call_becomes_a_result_that_the_model_can_act_on(rig, made, told):
    rig.script(made, "recovered")
    assert (await rig.run(allow=["write_file"])).content == "recovered"
    assert told in rig.model.requests[1]["messages"][-1]["content"]
    assert rig.of("tool_result")[0].error
    assert not list(rig.workspace.iterdir())


async def test_a_huge_result_is_previewed_and_saved_whole(rig):
    rig.script(call("bash", command="seq 100000"), "seen", context_window=8000)
    await rig.run(allow=["bash"])
    [result] = rig.results
    assert len(result) < 8000
    assert result.startswith("1\n2\n")
    assert "100000\n" in result
    [saved] = (rig.workspace / "results").iterdir()
    assert f"workspace/results/{saved.name}" in result
    assert saved.read_text().split() == [str(number) for number in range(1, 100_001)]


async def test_one_responses_results_share_a_limit(rig):
    rig.script([call("bash", command=f"seq {5000 + number}") for number in range(8)], "seen", context_window=16_000)
    await rig.run(allow=["bash"])
    assert sum(map(len, rig.results)) < 16_000


async def test_a_failover_is_an_event_and_a_hard_error_ends_the_turn(rig):
    rig.script(Status(503, "busy"), fallbacks=["spare"])
    rig.script(
        "from the spare",
        Status(401, {"error": {"message": "bad key sk-0123456789"}}),
        name="spare",
        api_key="sk-0123456789",
    )
    assert (await rig.run()).content == "from the spare"
    assert rig.of("failover")[0].to_json()["from"] == "main"
    with pytest.raises(PepeError, match=r"bad key \[secret\]"):
        await rig.run()
    assert stored(rig)[0].outcome == rig.events[-1].type == "error"


async def test_secrets_are_masked_in_the_trace(rig, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "tok-0123456789")
    rig.configure(secrets={"expose_env": ["DEPLOY_TOKEN"]})
    rig.script(call("bash", command="echo $DEPLOY_TOKEN"), "it is tok-0123456789")
    await rig.run("use tok-0123456789", allow=["bash"])
    trace, events = stored(rig)
    assert rig.results == ["[secret]\n"]
    assert "tok-0123456789" not in trace.prompt + json.dumps(events)


async def test_cancelling_reaches_a_command_and_every_call_gets_a_result(rig):
    rig.script(
        [call("bash", command="sleep 99 & echo $! > pid.new; mv pid.new pid; wait"), call("bash", command="touch ran")]
    )
    turn = asyncio.create_task(rig.run(allow=["bash"]))
    await until((rig.workspace / "pid").exists)
    turn.cancel()
    with pytest.raises(asyncio.CancelledError):
        await turn
    assert not alive(int((rig.workspace / "pid").read_text()))
    assert rig.results == ["Cancelled; the outcome is unknown.", "Cancelled before it ran."]
    assert stored(rig)[0].outcome == "cancelled"


async def test_cancelling_closes_the_models_stream(rig):
    rig.script(Raw(sse(chunk(content="half")), then="hang"))
    turn = asyncio.create_task(rig.run())
    await until(lambda: rig.of("assistant_delta"))
    turn.cancel()
    await until(rig.model.hung_up.is_set)
    await asyncio.wait([turn])
    assert rig.events[-1].cancelled


async def test_the_harness_timeout_also_bounds_the_builtin_loop(rig):
    rig.script(Raw(sse(chunk(content="half")), then="hang"))
    rig.configure(slot_timeouts_ms={"harness": 300})
    with pytest.raises(PepeError, match="stopped at its limit of 300 ms"):
        await rig.run()


async def test_turns_at_once_keep_their_own_state(rig):
    def echo(body):
        last = body["messages"][-1]
        return call("read_file", path=untimed(last["content"])) if last["role"] == "user" else last["content"]

    rig.script(*[echo] * 40)
    for number in range(20):
        (rig.workspace / str(number)).write_text(f"file {number}")
    results = await asyncio.gather(*(rig.run(str(number)) for number in range(20)))
    assert [result.content for result in results] == [f"file {number}" for number in range(20)]


@pytest.mark.parametrize(
    ("agent", "request_", "error", "complaint"),
    [
        ({}, {}, ConfigError, "No model is configured"),
        ({"model": "nowhere"}, {}, UsageError, "no model connection 'nowhere'"),
        ({"hooks": ["gone"]}, {}, ConfigError, "needs the hook 'gone'"),
        ({"tools": []}, {"allow": ["bash"]}, UsageError, "has no tool 'bash'"),
        ({}, {"agent": "asistant"}, UsageError, "Did you mean 'assistant'"),
    ],
)
async def test_a_turn_that_cannot_be_right_is_refused(rig, agent, request_, error, complaint):
    rig.agent(**agent)
    with pytest.raises(error, match=complaint):
        await rig.run(**request_)


async def test_a_secret_that_lies_across_a_cut_is_masked(rig, monkeypatch):
    monkeypatch.setenv("TOKEN", "Q" * 37)
    rig.configure(secrets={"expose_env": ["TOKEN"]})
    assert "Q" not in (await rig.tool("bash", command="yes $TOKEN | head -2000")).output


async def test_a_key_in_the_base_url_is_masked(rig, monkeypatch):
    monkeypatch.setenv("KEY", "k-0123456789")
    model = rig.script(Status(401, "k-0123456789 is no key"))
    rig.configure(models={"main": {"base_url": model.base_url + "?key=${KEY}"}})
    with pytest.raises(PepeError, match=r"\[secret\] is no key"):
        await rig.run()
