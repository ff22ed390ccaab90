"""The real console in a pseudo-terminal: what each key does, and what the model server then receives."""

import re
import stat

import pytest

from pepe.supervisor.demo.scripted_model import call
from support.chatting import Held, calling, echo, hanging, idle, results, yours
from support.terminal import ALT_ENTER, ALT_UP, BACKSPACE, DOWN, ENTER, ESCAPE, TAB, UP, ctrl
from support.waiting import alive


@pytest.mark.slow
def test_enter_steers_after_the_tool_calls_and_alt_enter_waits_for_the_end(scripted, live_chat):
    held = Held(calling("list_dir", path="."))
    model = scripted(held.step, "First done.", "Second done.", "Third done.")
    console = live_chat()
    console.enter("start")
    console.shows("Let me see")
    console.press("afterwards", ALT_ENTER, "meanwhile", ENTER, "a draft")
    console.shows("  steering: meanwhile\n  follow-up: afterwards")
    assert len(model.requests) == 1
    held.release()
    console.shows("Second done.")
    idle(console)
    roles = [message["role"] for message in model.requests[1]["messages"]]
    assert [role for role in roles if role != "assistant"] == ["system", "user", "tool", "user"]
    assert [yours(body) for body in model.requests[1:]] == [
        ["start", "meanwhile"],
        ["start", "meanwhile", "afterwards"],
    ]
    assert console.editor == "a draft"
    assert "steering" not in console.text
    assert console.text.count("Let me see") == 1

    console.press(ALT_ENTER)
    console.shows("Third done.")
    assert yours(model.requests[3])[-1] == "a draft"


@pytest.mark.slow
@pytest.mark.parametrize("key", [ESCAPE, ctrl("c")])
def test_an_abort_stops_the_stream_and_puts_the_queue_ahead_of_the_draft(scripted, live_chat, key):
    model = scripted(hanging(), "Fine.")
    console = live_chat()
    console.enter("start")
    console.shows("Let me see")
    console.press("later", ALT_ENTER, "sooner", ENTER, "draft")
    console.shows("steering: sooner")
    console.press(key)
    console.holds("sooner\n\nlater\n\ndraft")
    console.until(model.hung_up.is_set)
    assert len(model.requests) == 1
    console.press("!", ENTER)
    console.shows("Fine.")
    assert yours(model.requests[1])[-1].endswith("sooner\n\nlater\n\ndraft!")


@pytest.mark.slow
def test_escape_closes_the_completions_first_and_then_stops_a_running_tool(pepe, scripted, live_chat):
    model = scripted(call("bash", command="echo $$ > pid; exec sleep 100"), "Fine.")
    console = live_chat("--allow", "bash")
    console.enter("start")
    file = pepe.folder / "pid"
    pid = int(console.until(lambda: file.exists() and file.read_text()))
    console.press("/he")
    console.shows("Tab completes")
    console.press(ESCAPE)
    console.until(lambda: "Tab completes" not in console.screen)
    console.press(ctrl("u"), "still there", ENTER)
    console.shows("steering: still there")
    assert alive(pid)
    console.press(ESCAPE)
    console.holds("still there")
    console.until(lambda: not alive(pid))
    console.press(ENTER)
    console.shows("Fine.")
    assert len(results(model.requests[1])) == 1


@pytest.mark.slow
def test_alt_up_and_its_commands_return_the_queue_while_the_agent_goes_on(scripted, live_chat):
    held = Held({"content": ", done."})
    model = scripted(held.step, "Next.")
    console = live_chat()
    console.enter("start")
    console.shows("Let me see")
    for keys in (ALT_UP, "\x1b[1;9A", "\x1b\x1b[A", "\x1b\x1bOA", "/dequeue" + ENTER):
        console.enter("/followup wait")
        console.shows("follow-up: wait")
        console.press(keys)
        console.holds("wait")
        console.press(ctrl("u"))
    held.release()
    console.shows("Let me see, done.")
    idle(console)
    console.enter("next")
    console.shows("Next.")
    assert [yours(body) for body in model.requests] == [["start"], ["start", "next"]]


@pytest.mark.slow
def test_several_lines_are_one_message(scripted, live_chat):
    model = scripted(echo)
    console = live_chat()
    console.press("one", ctrl("j"), "two\x1b[13;2u", "three\x1b[27;2;13~", "four\\", ENTER, "five\x1b[99;99~")
    console.holds("one\ntwo\nthree\nfour\nfive")
    console.press(UP, "\x1bb", "and ", ENTER)
    console.shows("Reply 1.")
    assert yours(model.requests[0]) == ["one\ntwo\nthree\nand four\nfive"]


@pytest.mark.slow
def test_a_paste_neither_sends_nor_runs_and_a_long_one_arrives_whole(pepe, scripted, live_chat):
    model = scripted(echo, echo)
    console = live_chat()
    console.paste("!touch made\r/exit\r\n\x1b[31;41m\x03")
    console.holds("!touch made\n/exit\n\\x1b[31;41m\\x03")
    console.press(ctrl("c"))
    console.holds("")
    long = "!touch made\n" + "".join(f"row {number}\n" for number in range(20_000))
    console.paste(long)
    console.holds("[paste 1: 20,001 lines]")
    console.press(BACKSPACE)
    console.holds("")
    console.paste(long)
    console.press("end", ENTER)
    console.shows("Reply 1.")
    assert [[text.strip() for text in yours(body)] for body in model.requests] == [[long + "end"]]
    assert not (pepe.folder / "made").exists()
    assert b"31;41m\x03" not in console.raw


@pytest.mark.slow
def test_the_history_is_private_and_serves_the_next_console(pepe, scripted, live_chat):
    model = scripted(*[echo] * 4)
    console = live_chat()
    for count, text in enumerate(("apples\npears", "plums"), 1):
        console.enter(text)
        console.shows(f"Reply {count}.")
    console.press(UP)
    console.holds("plums")
    console.press(DOWN, ctrl("d"))
    assert console.ended() == 0
    assert console.restored
    assert stat.S_IMODE(pepe.home.history.stat().st_mode) == 0o600

    console = live_chat()
    console.press(UP)
    console.holds("plums")
    console.press(DOWN, ctrl("r"), "pea")
    console.shows("Search the history: pea")
    console.press(ENTER)
    console.until(lambda: "Search" not in console.screen)
    assert len(model.requests) == 2
    console.press(ENTER)
    console.shows("Reply 1.")
    assert yours(model.requests[2]) == ["apples\npears"]


@pytest.mark.slow
def test_commands_templates_arguments_and_paths_are_completed(pepe, scripted, live_chat):
    model = scripted(echo)
    (pepe.home.make(pepe.home.root / "prompts") / "review.md").write_text("Review $1")
    (pepe.folder / "my notes").mkdir()
    (pepe.folder / "my notes" / "plan.txt").write_text("The plan is simple.")
    (pepe.folder / "AGENTS.md").write_text("Be brief.")
    console = live_chat()
    console.shows("Context files: AGENTS.md")
    console.press("/mod", TAB, "ma", TAB)
    console.holds("/model main")
    console.press(ctrl("u"), "/rev", DOWN, ENTER)
    console.holds("/review")
    console.press(ctrl("u"), "see @my", TAB)
    console.shows("  plan.txt")
    console.press(TAB)
    console.holds('see @"my notes/plan.txt"')
    console.press(ENTER)
    console.shows("Reply 1.")
    assert "The plan is simple." in yours(model.requests[0])[0]


def test_a_permission_menu_shows_the_whole_command_and_takes_digits_arrows_and_escape(pepe, scripted, live_chat):
    long = "".join(f"echo row{number}\n" for number in range(60)) + "touch " + "x" * 200
    steps = [call("bash", command=command) for command in (long, "touch denied", "touch escaped", "touch entered")]
    model = scripted(*steps, call("ask_user", question="Which?", choices=["Tea", "Coffee"]), "Done.", steps[1])
    console = live_chat()
    console.enter("start")
    console.shows("1. Allow once")
    assert long.replace("\n", "").replace(" ", "") in re.sub(r"[\s│┆]", "", console.text)
    console.answer("1")
    for name, keys in (("denied", [DOWN] * 5 + [ENTER]), ("escaped", [ESCAPE]), ("entered", [ENTER])):
        console.shows(f"│ touch {name}")
        console.answer(*keys)
    console.shows("2. Coffee")
    console.press("2", ENTER)  # with no wait for the rest
    console.shows("Done.")
    assert {path.name for path in pepe.folder.iterdir()} == {"x" * 200, "entered"}
    assert results(model.requests[-1])[-1] == "The user chose: Coffee"
    assert "Deny" not in console.text
    assert console.text.count("✓ Allow once") == 2

    console.enter("again")
    console.answer(ctrl("c"))
    console.until(lambda: "Allow once" not in console.screen)
    idle(console)
    assert len(model.requests) == 7
    assert not (pepe.folder / "denied").exists()


@pytest.mark.slow
def test_keys_for_the_draft_and_pastes_never_answer_a_menu(pepe, scripted, live_chat):
    held = Held(calling("bash", command="touch made"))
    model = scripted(held.step, "Done.")
    console = live_chat()
    console.enter("start")
    console.shows("Let me see")
    console.press("take ")
    held.release()
    console.shows("1. Allow once")
    console.press("1 of ")
    console.holds("take 1 of")
    console.answer("1")
    console.press("2 and ")
    console.holds("take 1 of 12 and")
    console.shows("Esc to deny")
    console.paste("1\r")
    console.holds("take 1 of 12 and 1\n")
    assert len(model.requests) == 1
    assert not (pepe.folder / "made").exists()
    console.answer("1", ENTER)
    console.shows("Done.")
    assert (pepe.folder / "made").exists()
    assert console.editor == "take 1 of 12 and 1\n"


@pytest.mark.slow
def test_the_enter_that_ends_a_search_answers_no_menu(pepe, scripted, live_chat):
    held = Held(calling("bash", command="touch made"))
    scripted(held.step, "Done.")
    console = live_chat()
    console.enter("start")
    console.shows("Let me see")
    console.press(ctrl("r"), "sta")
    console.shows("Search the history: sta")
    held.release()
    console.shows("1. Allow once")
    # Frames come ten a second until a menu has the keys, so fifteen more outlast its longest wait.
    frames = console.raw.count(b"\x1b[?2026h")
    console.until(lambda: console.raw.count(b"\x1b[?2026h") > frames + 15)
    console.press(ENTER)
    console.holds("start")
    console.answer(ESCAPE)
    console.shows("Done.")
    assert not (pepe.folder / "made").exists()


@pytest.mark.slow
def test_a_long_list_scrolls_and_filters(pepe, scripted, live_chat):
    model = scripted(*[echo] * 31)
    pepe("chat", "--session", "long", stdin="".join(f"message {number}x\n" for number in range(30)))
    console = live_chat("--session", "long")
    console.enter("/fork")
    console.until(lambda: re.search(r"→ 30\. .*message 29x", console.screen))
    console.press("\x1b[H")
    console.until(lambda: re.search(r"→  1\. .*message 0x", console.screen))
    console.press("e 2x", ENTER)
    console.holds("message 2x")
    console.press(ENTER)
    console.until(lambda: len(model.requests) == 31)
    assert yours(model.requests[-1]) == ["message 0x", "message 1x", "message 2x"]

    # The Enter that ends a digit is no key of the editor's.
    idle(console)
    console.enter("/fork")
    console.shows("Esc to cancel")
    console.paste("draft")
    console.press("1", ENTER)
    console.holds("message 0x\n\ndraft")
    assert len(model.requests) == 31
