import shutil

import pytest

from pepe.protocol.errors import PepeError
from pepe.supervisor.demo.scripted_model import Raw, Status, call
from support.rig import EXAMPLES, untimed

pytestmark = pytest.mark.anyio

TOO_LONG = Status(400, {"error": {"message": "This model's maximum context length is 4096 tokens."}})


def history(count, words=100, word="word"):
    return [{"role": ("user", "assistant")[at % 2], "content": f"{at} {f'{word} ' * words}"} for at in range(count)]


def is_summary(body):
    return body["messages"][0]["content"].startswith("You condense")


def model(rig, *steps, summary="THE SUMMARY", window=8000):
    remaining = iter(steps)
    rig.script(*[lambda body: summary if is_summary(body) else next(remaining)] * 99, context_window=window)
    rig.agent(system_prompt="THE PROMPT", tools=["read_file"])


def sent(rig):
    return [body["messages"] for body in rig.model.requests if not is_summary(body)]


async def test_nothing_is_compacted_below_sixty_percent(rig):
    model(rig, "ok")
    await rig.run(history=history(30))
    assert len(rig.model.requests) == 1
    assert not rig.of("compaction")


async def test_above_it_the_middle_is_summarised_and_both_ends_stay_word_for_word(rig):
    model(rig, "ok")
    earlier = history(40)
    result = await rig.run("the question", history=earlier)
    [[prompt, summary, *tail]] = sent(rig)
    assert prompt["content"].startswith("THE PROMPT")
    assert "THE SUMMARY" in summary["content"]
    assert (tail[-11:-1], untimed(tail[-1]["content"])) == (earlier[-10:], "the question")
    assert earlier[0]["content"] in rig.model.requests[0]["messages"][1]["content"]
    assert result.messages[:40] == earlier
    assert "THE SUMMARY" not in "".join(event.text for event in rig.of("assistant_delta"))
    assert rig.of("compaction")[0].tokens_after < 0.4 * 8000


async def test_a_summary_serves_later_turns_until_the_window_fills_again(rig):
    model(rig, *["ok"] * 3)
    await rig.send("one", history=history(40))
    await rig.send("two")
    before, after = sent(rig)
    assert (after[: len(before)], len(summaries(rig))) == (before, 1)
    await rig.send("three", history=history(20, word="more"))
    assert summaries(rig)[1].startswith("Summary so far:\nTHE SUMMARY")
    assert f"user: {history(1)[0]['content']}" not in summaries(rig)[1]


async def test_a_summary_longer_than_what_it_stands_for_is_not_used(rig):
    model(rig, "ok", summary="long " * 9000)
    await rig.run(history=history(40))
    assert sent(rig)[0][1:-1] == history(40)


async def test_cjk_text_counts_for_what_it_costs(rig):
    model(rig, "ok")
    await rig.run(history=history(30, words=50, word="漢字漢字"))
    assert rig.of("compaction")


async def test_a_long_tool_loop_keeps_the_request_and_the_whole_trace(rig):
    for number in range(12):
        (rig.workspace / str(number)).write_text(f"file {number} " + "text " * 600)
    model(rig, *(call("read_file", path=str(number)) for number in range(12)), "ok")
    result = await rig.run("read them all")
    assert rig.of("compaction")
    assert "file 0 " not in str(sent(rig)[-1])
    assert all(untimed(messages[1]["content"]).endswith("read them all") for messages in sent(rig))
    outputs = [event["output"] for event in rig.services.traces.events(result.run_id) if event["type"] == "tool_result"]
    assert outputs == [(rig.workspace / str(number)).read_text() for number in range(12)]


async def test_a_history_many_windows_long_is_summarised_in_parts_that_fit(rig):
    model(rig, "ok")
    await rig.run(history=history(300))
    assert len(rig.model.requests) > 5
    assert max(len(str(body["messages"])) for body in rig.model.requests) < 8000 * 4


@pytest.mark.parametrize("summary", [Status(400, "no"), " "])
async def test_a_failed_summary_loses_nothing_and_is_not_tried_at_every_step(rig, summary):
    model(rig, call("read_file", path="a"), call("read_file", path="b"), "ok", summary=summary)
    await rig.run(history=history(40))
    assert [len(messages) for messages in sent(rig)] == [42, 44, 46]
    [notice] = rig.of("notice")
    assert "was not compacted" in notice.text


async def test_an_overflow_from_the_provider_compacts_and_retries(rig):
    model(rig, TOO_LONG, "ok", window=128_000)
    assert (await rig.run(history=history(40))).content == "ok"
    first, second = sent(rig)
    assert len(second) < len(first) / 2


async def test_an_overflow_that_compaction_cannot_cure_is_a_clear_error(rig):
    model(rig, TOO_LONG)
    with pytest.raises(PepeError, match="Nothing more can be compacted"):
        await rig.run("word " * 9000)
    assert len(rig.model.requests) == 1


async def test_tail_only_compaction_drops_the_middle_without_a_model_call(rig):
    shutil.copy(EXAMPLES / "tail_only_compaction.py", rig.home.make(rig.home.plugins))
    rig.configure(slots={"compaction": "tail_only_compaction"})
    model(rig, "ok")
    earlier = history(20, words=1)
    await rig.run(history=earlier)
    [[prompt, marker, *tail]] = sent(rig)
    assert prompt["content"].startswith("THE PROMPT")
    assert marker["content"].startswith("<system-reminder>\nOlder messages were removed")
    assert tail[:-1] == earlier[-11:]
    assert (rig.of("compaction")[0].by, rig.of("tainted")[0].source) == (
        "tail_only_compaction",
        "plugin tail_only_compaction",
    )


async def test_a_plugin_that_leaves_too_much_is_followed_by_the_builtin(rig):
    rig.plugin("idle", 'slot = "compaction"\ndef compact(messages, m, a, s): return messages', pin="compaction")
    model(rig, "ok")
    await rig.run(history=history(80))
    assert rig.of("compaction")[0].by == "builtin"
    assert not rig.of("tainted")


@pytest.mark.parametrize(
    "added", ['{"role": "user", "content": "x" * 300_000}', '{"role": "user", "content": [{b"key": 1}]}']
)
async def test_a_plugin_cannot_make_the_conversation_unsendable(rig, added):
    rig.plugin(
        "pad", f'slot = "compaction"\ndef compact(messages, m, a, s): return [*messages, {added}]', pin="compaction"
    )
    model(rig, "ok")
    assert (await rig.run()).content == "ok"
    assert (len(rig.model.requests), rig.of("fallback")[0].reason) == (1, "malformed")


async def test_a_summary_that_takes_too_long_leaves_the_conversation_whole(rig):
    model(rig, "ok", summary=Raw([], then="hang"))
    rig.configure(slot_timeouts_ms={"compaction": 200})
    assert (await rig.run(history=history(40))).content == "ok"
    assert "was not compacted" in rig.of("notice")[0].text


def summaries(rig):
    return [body["messages"][1]["content"] for body in rig.model.requests if is_summary(body)]


def micro(rig, *steps, **options):
    model(rig, *steps, **options)
    rig.agent(micro_compaction=True)


async def test_micro_compaction_waits_for_the_window_to_fill(rig):
    micro(rig, "ok")
    await rig.run(history=history(30))
    assert len(rig.model.requests) == 1


async def test_micro_compaction_folds_exactly_the_oldest_exchange_each_turn(rig):
    versions = (f"SUMMARY {number}" for number in range(9))
    micro(rig, call("read_file", path="a"), "one", "two", "three", summary=lambda body: next(versions))
    talk = await rig.session(history=(earlier := history(40)))
    for _ in range(3):
        await rig.send()
    assert summaries(rig) == [
        f"{before}user: {earlier[at]['content']}\n\nassistant: {earlier[at + 1]['content']}"
        for at, before in (
            (0, ""),
            (2, "Summary so far:\nSUMMARY 0\n\nThen:\n"),
            (4, "Summary so far:\nSUMMARY 1\n\nThen:\n"),
        )
    ]
    _, first, *rest = sent(rig)[-1]
    assert "SUMMARY 2" in first["content"]
    assert first["content"].endswith(earlier[6]["content"])
    assert rest[:33] == earlier[7:]
    tree = await talk.tree()
    assert [entry.data for entry in tree.path(tree.record.leaf)[:40]] == earlier
    assert {body.get("max_tokens") for body in rig.model.requests if is_summary(body)} == {400}


async def test_micro_compaction_folds_more_when_one_exchange_leaves_too_much_to_send(rig):
    micro(rig, "ok")
    await rig.run(history=history(200))
    assert len(str(sent(rig)[0])) < 8000 * 4 * 0.4


async def test_micro_compaction_folds_the_steps_of_one_long_turn(rig):
    for number in range(12):
        (rig.workspace / str(number)).write_text(f"file {number} " + "text " * 600)
    micro(rig, *(call("read_file", path=str(number)) for number in range(12)), "ok", "later")
    await rig.send("read them all")
    assert [text.count("tool: ") for text in summaries(rig)] == [1] * len(summaries(rig)) != []
    assert all(untimed(messages[1]["content"]).endswith("read them all") for messages in sent(rig))
    assert "file 0 " not in str(sent(rig)[-1])
    assert "file 11 " in str(sent(rig)[-1])
    await rig.send("and now")
    assert "file 0 " not in summaries(rig)[-1]
    assert "file 11 " in str(sent(rig)[-1])


async def test_micro_compaction_leaves_the_latest_turns_word_for_word_after_a_large_one(rig):
    micro(rig, *(f"answer {number}" for number in range(4)))
    await rig.session(history=history(2, words=2200))
    for number in range(4):
        await rig.send(f"question {number}")
    assert "THE SUMMARY" in str(sent(rig)[-1])
    assert all(f"question {number}" in str(sent(rig)[-1]) for number in range(4))
    assert "question" not in str(summaries(rig))


async def test_a_fold_that_takes_too_long_keeps_the_summary_so_far(rig):
    answers = iter(["THE SUMMARY"])
    micro(rig, "one", "two", summary=lambda body: next(answers, Raw([], then="hang")))
    await rig.send(history=history(40))
    rig.configure(slot_timeouts_ms={"compaction": 200})
    await rig.send()
    assert "THE SUMMARY" in sent(rig)[-1][1]["content"]
    assert history(1)[0]["content"] not in [message["content"] for message in sent(rig)[-1]]


async def test_a_fold_that_takes_too_long_is_not_waited_for_at_every_step(rig):
    for number in range(8):
        (rig.workspace / str(number)).write_text("text " * 600)
    micro(rig, *(call("read_file", path=str(number)) for number in range(8)), "ok", summary=Raw([], then="hang"))
    rig.configure(slot_timeouts_ms={"compaction": 100})
    await rig.run()
    assert len(rig.of("notice")) == 1


async def test_a_summary_holds_for_its_own_branch_alone(rig):
    micro(rig, "ok", "ok")
    await rig.send(history=history(40))
    await (await rig.session()).go_to(4)
    await rig.send()
    assert sent(rig)[-1][1:-1] == history(4)


async def test_a_failed_fold_loses_nothing_and_is_not_tried_at_every_step(rig):
    micro(rig, call("read_file", path="a"), "ok", summary=Status(400, "no"))
    await rig.run(history=history(40))
    assert [len(messages) for messages in sent(rig)] == [42, 44]
    assert len(summaries(rig)) == 1
