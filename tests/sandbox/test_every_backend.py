"""What holds for a command wherever it runs."""

import asyncio
import os
import subprocess
import sys

import pytest

from pepe.protocol import limits
from pepe.sandbox.command import Backend, Outcome, SandboxError
from pepe.sandbox.environment import command_environment
from support.engine import containers_of
from support.waiting import descendants, until

pytestmark = pytest.mark.anyio

AWKWARD = [
    "",
    " ",
    "a'b\"c",
    "$(touch x) `touch x` $HOME",
    "two\nlines\n",
    "\\n\\",
    "*",
    "--",
    "é漢🙂\x01\x7f\x81",
    "x" * 99_999,
]

SUPERVISOR = """
import asyncio, sys
from pathlib import Path
from pepe.sandbox.backends import Sandbox
from pepe.sandbox.command import Backend, Command, Place, Settings

home, folder, backend, image, wrapper, text = sys.argv[1:]
place = Place("a_test", *[Path(folder)] * 4)
settings = Settings(Backend(backend), image=image, wrapper=wrapper)
sandbox = Sandbox(Path(home), attended=True)

async def main():
    await asyncio.gather(*(sandbox.run(Command("bash", ("-c", one), {}, 600_000), place, settings, print)
                           for one in (text, "touch idle")))
asyncio.run(main())
"""


@pytest.mark.slow
async def test_output_and_status_are_those_of_a_shell(each):
    assert await each("echo out; echo err >&2; printf end; exit 3") == Outcome("out\nerr\nend", 3)
    assert await each("pwd; cat") == Outcome(f"{each.place.cwd}\n", 0)
    assert await each("kill -SEGV $$") == Outcome("", 139)
    assert await each("yes | head -1; exit ${PIPESTATUS[0]}") == Outcome("y\n", 141)
    assert await each(r"printf 'a\0b\377'") == Outcome("a\0b\ufffd", 0)
    assert await each("trap 'kill 0' EXIT; echo bye") == Outcome("bye\n", 143)


async def test_a_program_that_cannot_start_says_so(each):
    missing = await each.run("no-such-program", "x")
    assert missing.status == 127
    assert "no-such-program" in missing.output
    assert "not found" in missing.output
    (each.place.cwd / "plain").write_text("")
    assert (await each.run("./plain")).status == 126


async def test_arguments_and_variables_stay_text(each):
    each.env["AWKWARD"] = "".join(AWKWARD[:-1])
    outcome = await each.run("bash", "-c", r'printf "%s\0" "$@" "$AWKWARD"', "bash", *AWKWARD)
    assert outcome.output.split("\0") == [*AWKWARD, each.env["AWKWARD"], ""]
    assert os.listdir(each.place.cwd) == []


async def test_only_exposed_variables_arrive(each, monkeypatch):
    monkeypatch.setenv("HIDDEN_KEY", "hidden-value")
    monkeypatch.setenv("SHOWN_KEY", "shown-value")
    each.env = command_environment(each.place, expose=["SHOWN_KEY"], secrets={"HIDDEN_KEY", "SHOWN_KEY"})
    seen = await each.output("env")
    assert "SHOWN_KEY=shown-value\n" in seen
    assert f"HOME={each.place.home}\n" in seen
    assert "hidden-value" not in seen
    del each.env["SHOWN_KEY"]
    assert "shown-value" not in await each.output("env")


@pytest.mark.slow
async def test_a_flood_keeps_its_head_and_its_tail(each):
    output = await each.output("echo first; yes é | head -c 30000000; echo last")
    assert output.startswith("first\né\n")
    assert output.endswith("é\nlast\n")
    assert "bytes left out" in output
    assert "\ufffd" not in output
    assert len(output.encode()) < limits.COMMAND_OUTPUT_BYTES + 100


async def test_what_a_command_leaves_behind_ends_with_it(each, strays):
    task = await each.held("main", strays.script)
    await strays.all_running()
    each.release("main")
    outcome = await task
    assert (outcome.status, outcome.timed_out, strays.count()) == (0, False, 0)


@pytest.mark.slow
async def test_a_timeout_ends_endless_output_and_all_that_was_started(each, strays):
    await each.output("true")
    outcome = await each(f"{strays.script}; echo began; trap '' TERM; yes", timeout_ms=1000)
    assert (outcome.status, outcome.timed_out, strays.count()) == (137, True, 0)
    assert outcome.output.startswith("began\ny\n")
    assert await each.output("echo next") == "next\n"


@pytest.mark.slow
async def test_cancelling_ends_all_that_was_started(each, strays):
    task = each.start(f"{strays.script}; wait")
    await strays.all_running()
    while not task.done():  # as a second and third Ctrl-C do
        task.cancel()
        await asyncio.sleep(0.001)
    assert task.cancelled()
    assert strays.count() == 0
    assert await each.output("echo next") == "next\n"


@pytest.mark.slow
async def test_closing_stops_a_running_command(each, strays):
    task = each.start(f"{strays.script}; wait")
    await strays.all_running()
    await each.sandbox.close()
    assert strays.count() == 0
    with pytest.raises(SandboxError, match="was stopped"):
        await task
    with pytest.raises(SandboxError, match="did not run"):
        await each("true")


@pytest.mark.slow
async def test_nothing_outlives_a_killed_supervisor(each, strays, home):
    settings = each.settings
    arguments = [
        home.root,
        each.place.cwd,
        settings.backend,
        settings.image,
        settings.wrapper,
        f"{strays.script}; wait",
    ]
    with subprocess.Popen([sys.executable, "-c", SUPERVISOR, *arguments]) as supervisor:
        try:
            await strays.all_running()
            await until((each.place.cwd / "idle").exists)
            in_docker = settings.backend is Backend.DOCKER
            assert len(containers_of(home.root) if in_docker else descendants(supervisor.pid)) >= 2
        finally:
            supervisor.kill()
    await until(lambda: strays.count() == 0)
    if in_docker:
        await until(lambda: not containers_of(home.root))


@pytest.mark.parametrize(("text", "reason"), [("echo \0", "NUL"), ("#" * 131_072, "over 128 KiB")], ids=["nul", "long"])
async def test_text_that_no_process_can_take_is_refused(shell, text, reason):
    with pytest.raises(SandboxError, match=reason):
        await shell(text)


async def test_a_deleted_working_folder_is_an_error(each):
    each.place.cwd.rmdir()
    with pytest.raises(SandboxError, match="No such file or directory"):
        await each("true")
