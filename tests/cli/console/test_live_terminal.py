"""What the live console writes to its terminal, and the state in which it leaves it."""

import re
import signal
import sys
from pathlib import Path

import pytest

from pepe.supervisor.demo.scripted_model import Raw, call, chunk, sse
from support.chatting import Held, calling, echo, hanging, idle
from support.rig import write_plugin
from support.terminal import ENTER, ESCAPE, ctrl

HOSTILE = "\x1b]0;title\x07 \x1b]52;c;eA==\x07 \x1b[2J \x1b[31;41m \x9b2J \x1bP+q\x1b\\ \x1bc \x08\x0e\x01\x02 \u202e"
# All that the console itself writes, but for text: styles, moves, erasing below and to the right, and its modes.
OURS = re.compile(r"\x1b\[(?:[\d;]*m|\d*[ABCD]|[JK]|\?(?:1|7|12|25|2004|2026)[hl])|[\r\n\x08]")


@pytest.mark.slow
def test_no_control_sequence_of_a_model_a_tool_or_a_plugin_reaches_the_terminal(pepe, scripted, live_chat):
    write_plugin(
        pepe.home, "loud", f'def shout() -> str:\n    """Shout."""\n    raise ValueError({HOSTILE!r})\ntools = [shout]'
    )
    (pepe.folder / "file").write_text(f"in the file {HOSTILE}")
    (pepe.folder / f"name{HOSTILE}").touch()
    held = Held(calling("read_file", path="file"))
    scripted(
        Raw(sse(chunk(content=f"streamed {HOSTILE} &#27;[2J")), then="hang"),
        held.step,
        call("bash", command=f"cat file # {HOSTILE}"),
        call("shout"),
        call(f"tool{HOSTILE}"),
        call("ask_user", question=HOSTILE, choices=[f"first {HOSTILE}", "second"]),
        f"```\n{HOSTILE}\n```\n[link](http://127.0.0.1/{HOSTILE}) Done.",
        agents={"main": {"tools": ["read_file", "bash", "shout", "ask_user"]}},
    )
    console = live_chat("main", "--allow", "shout")
    console.enter("start")
    console.shows("streamed \\x1b]0;title")
    console.press(ESCAPE)
    idle(console)
    console.enter("go on")
    console.shows("Let me see")
    held.release()
    console.answer("1")
    console.shows("1. first \\x1b]0;title")
    console.answer("1")
    console.shows("Done.")
    console.enter("!cat file")
    console.shows("in the file", times=2)
    console.press("@")
    console.shows("Tab completes")
    console.press(ctrl("u"), ctrl("d"))
    assert console.ended() == 0
    assert "ValueError" in console.text
    assert b"\x1b[31;41m" not in console.raw
    assert not re.findall("[\x00-\x1f\x7f-\x9f\u202e].{0,20}", OURS.sub("", console.raw.decode()))


@pytest.mark.slow
def test_what_a_harness_prints_lands_above_the_editor(pepe, scripted, live_chat):
    scripted(agents={"main": {}})
    code = """
        import os, subprocess
        slot = "harness"
        def run(agent, messages, opts):
            print("by print \\x1b[2J", flush=True)
            subprocess.run(["echo", "by a child"])
            os.write(2, b"with no newline")
            return "Done.", [*messages, {"role": "assistant", "content": "Done."}]
    """
    write_plugin(pepe.home, "noisy", code)
    pepe.configure({**pepe.config, "slots": {"harness": "noisy"}})
    console = live_chat("main")
    console.press("start", ENTER, "draft")
    for text in ("\nby print \\x1b[2J\n", "\nby a child\n", "\nwith no newline\n", "Done."):
        console.shows(text)
    idle(console)
    assert console.editor == "draft"
    assert console.text.count("─" * 80) == 2


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_the_terminal_as_it_was(scripted, live_chat, number):
    scripted(hanging())
    console = live_chat()
    console.enter("start")
    console.shows("Let me see")
    assert not console.restored
    console.process.send_signal(number)
    assert console.ended() == 128 + number
    assert console.restored
    assert console.editor is None
    assert "Let me see" in console.text


@pytest.mark.slow
def test_closing_the_window_ends_the_process(scripted, live_chat):
    scripted(hanging())
    console = live_chat()
    console.enter("start")
    console.shows("Let me see")
    console.close()
    assert abs(console.process.wait(30)) in (signal.SIGHUP, 128 + signal.SIGHUP)


@pytest.mark.slow
def test_an_error_in_drawing_leaves_the_terminal_as_it_was(pepe, scripted, live_chat):
    scripted()
    broken = "from pepe.cli.console import rows; rows.completions = None; import sys; del sys.argv[0]"
    pepe.launch_with = [sys.executable, "-c", f"{broken}; from pepe.cli.main import main; main()"]
    console = live_chat()
    console.press("/")
    assert console.ended() == 1
    assert console.restored
    assert "TypeError" in console.text


@pytest.mark.slow
def test_ctrl_z_gives_the_terminal_back_ctrl_l_clears_it_and_ctrl_c_leaves(pepe, scripted, live_chat):
    scripted(echo)
    pepe.launch_with = ["bash", "-mc", '"$@"; echo at the shell; read; fg', "bash"]
    console = live_chat()
    console.enter("start")
    console.shows("Reply 1.")
    console.press("draft", ctrl("z"))
    console.shows("at the shell")
    assert console.editor is None
    assert console.restored
    console.press(ENTER)
    console.holds("draft")
    console.press(ctrl("l"))
    console.until(lambda: "Reply" not in console.screen and console.editor == "draft")
    console.press(ctrl("c"))
    console.holds("")
    console.press(ctrl("c"))
    assert console.ended() == 130
    assert console.raw.count(b"\x1b[J") == console.raw.count(b"\x1b[C\x1b[J"), "tmux would keep a copy of the region"
    assert console.restored


@pytest.mark.slow
def test_the_status_line_follows_the_width_without_colour_and_an_idle_console_sleeps(scripted, live_chat):
    scripted("Some `code` and **more**.")
    console = live_chat("--session", "k", columns=120, env={"NO_COLOR": "1"})
    console.enter("start")
    console.shows("more")
    idle(console)
    console.until(
        lambda: re.search(r"main · context \d+% of \w+ · unpriced · sandbox host · session k$", console.screen)
    )
    console.resize(40, 24)
    console.until(lambda: re.search(r"\nmain · \d+% · unpriced · host$", console.screen))
    assert console.text.count("\n─") == 2
    assert "start" in console.screen
    styles = {code for found in re.findall(rb"\x1b\[([\d;]+)m", console.raw) for code in map(int, found.split(b";"))}
    assert max(styles) < 30

    # The loop waits with no timeout once no timer is left, and /proc shows that argument of the call.
    syscall = Path(f"/proc/{console.process.pid}/syscall")
    console.until(lambda: syscall.read_text().split()[4:5] in (["0xffffffff"], ["0xffffffffffffffff"]))
