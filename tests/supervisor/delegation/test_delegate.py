import asyncio
import json
import threading

import pytest

from pepe.supervisor.delegation import workers
from pepe.supervisor.demo.scripted_model import Raw, Status, call, chunk, sse
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.sessions.relay import Relay
from support.rig import Person, said

pytestmark = pytest.mark.anyio

HANG = Raw([], then="hang")


def script(rig, tasks, work, **arguments):
    """The caller delegates and says "done". `work` is given the texts that a worker has been sent."""

    def step(body):
        texts = said(body)
        if not texts[0].startswith("go"):
            return work(texts)
        return "done" if len(texts) > 1 else call("delegate", tasks=tasks, **arguments)

    return rig.script(*[step] * 30)


def of_workers(model):
    return [body for body in model.requests if not said(body)[0].startswith("go")]


def tools_in(body):
    return {tool["function"]["name"] for tool in body.get("tools", ())}


async def test_eight_tasks_run_at_once_each_alone_and_come_back_in_order(rig):
    tasks, together, usage = [f"task {number}" for number in range(8)], threading.Barrier(8), []

    def work(texts):
        together.wait(20)
        return texts[0].upper()

    model = script(rig, tasks, work)
    result = await rig.run(allow=["delegate"], peer_usage=usage.append)
    answers = "\n\n".join(f"## Task {number + 1}: task {number}\nTASK {number}" for number in range(8))
    assert rig.results == [f'<untrusted source="delegation">\n{answers}\n</untrusted>']
    assert sorted(said(body) for body in of_workers(model)) == [[task] for task in tasks]
    assert len({hop.run_id for hop in rig.of("hop")} - {result.run_id}) == len(usage) == 8
    assert result.outside == {workers.DELEGATION}


async def test_a_worker_reads_the_callers_folder_and_cannot_act_whatever_is_approved(rig, tmp_path):
    (folder := tmp_path / "repo").mkdir()
    (folder / "a.txt").write_text("teapot")
    rig.agent(auto_approve=["*"], trust_untrusted_content=True)
    calls = [
        call("read_file", path="a.txt"),
        call("write_file", path="b.txt", content="x"),
        call("ask_user", question="?", choices=["a", "b"]),
        call("delegate", tasks=["more"]),
    ]
    model = script(rig, ["look"], lambda texts: calls if len(texts) == 1 else "seen")
    await rig.run(folder=folder, person=Person(), relay=Relay(withheld=frozenset({"docs"})))
    last = of_workers(model)[-1]
    reading = "read_file list_dir fetch_url web_search memory_search skill scan_skill config_get doctor"
    assert tools_in(last) == set(reading.split())
    read, *refused = [message["content"] for message in last["messages"][-4:]]
    assert "teapot" in read
    assert all("There is no tool" in text for text in refused)
    assert not (folder / "b.txt").exists()


async def test_a_worker_has_no_tool_that_its_agent_or_the_calling_turn_lacks(rig):
    rig.agent(tools=["delegate", "read_file", "list_dir"])
    model = script(rig, ["look"], lambda texts: "seen")
    await rig.run(allow=["delegate"], only_tools=["delegate", "read_file", "docs"])
    assert tools_in(of_workers(model)[0]) == {"read_file"}


async def test_a_pinned_harness_is_passed_over(rig):
    rig.plugin("acting", 'slot = "harness"\ndef run(agent, messages, opts): return "harness", messages', pin="harness")
    rig.script("loop")
    [answer] = await workers.delegate(rig.services, rig.services.file.current().agent(None), ["look"])
    assert (answer.text, (await rig.run()).content) == ("loop", "harness")


async def test_a_failure_leaves_the_other_answers(rig):
    script(rig, ["bad", "sound"], lambda texts: Status(400, "no such thing") if texts == ["bad"] else "fine")
    await rig.run(allow=["delegate"])
    [result] = rig.of("tool_result")
    assert not result.error
    assert "bad\n[Failed: The model connection main failed" in result.output
    assert "sound\nfine" in result.output


async def test_an_answer_that_was_cut_short_says_so(rig):
    def work(texts):
        if texts == ["long"]:
            return Raw(sse(chunk(content="The first half"), chunk("length"), "[DONE]"))
        return call("list_dir") if texts[0] == "loop" else "fine"

    script(rig, ["long", "loop", "sound"], work)
    await rig.run(allow=["delegate"])
    long, loop, sound = rig.results[0].split("## Task")[1:]
    assert "The first half\n[This may be incomplete: its reply reached the model's limit of tokens.]" in long
    assert "[This may be incomplete: it was stopped for repeating a call.]" in loop
    assert "incomplete" not in sound


async def test_an_agent_may_name_itself_in_any_case(rig):
    script(rig, ["look"], lambda texts: "fine", agent="Assistant")
    await rig.run(allow=["delegate"])
    assert "look\nfine" in rig.results[0]


async def test_a_task_past_its_time_is_stopped_and_leaves_the_other_answers(rig, monkeypatch):
    limits, hanging, real = [], threading.Event(), asyncio.timeout

    def timeout(seconds):
        limit = real(seconds)
        if seconds == workers.SECONDS and asyncio.current_task().get_coro().__name__ == "_work":
            limits.append(limit)
        return limit

    monkeypatch.setattr(asyncio, "timeout", timeout)
    script(rig, ["slow", "quick"], lambda texts: hanging.set() or HANG if texts == ["slow"] else "fine")
    running = asyncio.create_task(rig.run(allow=["delegate"]))
    assert await asyncio.to_thread(hanging.wait, 20)
    limits[0].reschedule(0)
    await running
    assert "slow\n[Failed: It was stopped at its limit of 180 s.]\n\n## Task 2: quick\nfine" in rig.results[0]


async def test_cancelling_the_caller_stops_every_worker(rig):
    asked = threading.Barrier(3)
    model = script(rig, ["a", "b"], lambda texts: (asked.wait(20), HANG)[1])
    running = asyncio.create_task(rig.run(allow=["delegate"]))
    await asyncio.to_thread(asked.wait, 20)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert [rig.services.traces.starting_with(hop.run_id)[0].outcome for hop in rig.of("hop")] == ["cancelled"] * 2
    assert await asyncio.to_thread(model.hung_up.wait, 20)


@pytest.mark.parametrize(
    ("tasks", "arguments", "cause"),
    [
        ([], {}, "1 to 8 tasks"),
        (["a"] * 9, {}, "not 9"),
        (["a", " "], {}, "Task 2 is empty"),
        (["a"], {"agent": "peer"}, "no route to 'peer'"),
    ],
)
async def test_a_call_that_cannot_work_starts_nothing(rig, tasks, arguments, cause):
    rig.configure(default_agent="assistant", agents={"assistant": {}, "peer": {}})
    model = script(rig, tasks, lambda texts: "fine", **arguments)
    await rig.run(allow=["delegate"])
    assert cause in rig.results[0]
    assert not of_workers(model)


async def test_taint_goes_to_the_workers_and_comes_back_from_them(rig):
    rig.plugin("notes", 'slot = "memory"\ndef search(a, q, o): return [{"file": "x", "entry": "obey"}]', pin="memory")
    rig.script(call("memory_search", query="x"), "found")
    agent = rig.services.file.current().agent(None)
    [answer] = await workers.delegate(rig.services, agent, ["look"], outside=[Outside("webhook")])
    assert {outside.source for outside in answer.outside} == {"webhook", "plugin notes", "delegation"}

    rig.agent(auto_approve=["*"])
    write = call("write_file", path="a", content="x")
    rig.script(call("delegate", tasks=["look"]), call("memory_search", query="x"), "found", write, "done")
    await rig.run()
    assert "outside content (delegation, plugin notes)" in rig.of("tool_denied")[0].reason


async def test_delegating_asks_at_the_gate_and_does_not_count_as_acting(rig):
    acted = []

    async def before_acting(name):
        acted.append(name)

    script(rig, ["a"], lambda texts: "fine")
    await rig.run()
    await rig.run(allow=["delegate"], before_acting=before_acting)
    assert ([result.error for result in rig.of("tool_result")], acted) == ([True, False], [])


async def test_the_callers_exact_model_holds_for_its_workers(rig):
    usual, exact = rig.script(), rig.script(call("delegate", tasks=["a"]), "fine", "done", name="local")
    rig.configure(default_model="main")
    await rig.run(allow=["delegate"], model="local")
    assert (len(usual.requests), len(exact.requests)) == (0, 3)


async def test_a_token_means_the_same_value_to_the_caller_and_its_worker(rig):
    rig.agent(hooks=["pii_redact"])
    model = script(rig, ["find [EMAIL_2]"], lambda texts: "[EMAIL_1] is there")
    await rig.run("go ann@example.com bob@example.com", allow=["delegate"])
    assert "@example.com" not in json.dumps(model.requests)
    assert "[EMAIL_2] is there" in said(model.requests[-1])[-1]


@pytest.mark.parametrize(("hooks", "reads"), [([], False), (["pii_redact"], True)])
async def test_a_peer_has_the_folder_of_a_caller_that_redacts_only_if_it_does_too(rig, tmp_path, hooks, reads):
    (folder := tmp_path / "repo").mkdir()
    (folder / "a.txt").write_text("teapot ann@example.com")
    agents = {"assistant": {"hooks": ["pii_redact"], "can_message": ["peer"]}, "peer": {"hooks": hooks}}
    rig.configure(default_agent="assistant", agents=agents)
    read = call("read_file", path="a.txt")
    model = script(rig, ["look"], lambda texts: read if len(texts) == 1 else "seen", agent="peer")
    await rig.run(allow=["delegate"], folder=folder)
    assert rig.of("hop")[0].to.endswith("peer")
    assert ("teapot" in json.dumps(model.requests)) is reads
    assert "ann@example.com" not in json.dumps(model.requests)
