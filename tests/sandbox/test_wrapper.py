import asyncio
import shutil

import pytest

from pepe.sandbox.command import Backend, Outcome, SandboxError
from support.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def wrapped(shell, wrapper):
    return shell.set(backend=Backend.WRAPPER, wrapper=str(wrapper))


async def test_it_is_given_the_program_and_its_arguments_in_the_working_folder(wrapped, wrapper):
    wrapper.write_text('#!/bin/sh\nprintf "[%s]" "$PWD" "$@"; exit 9\n')
    assert await wrapped("a b") == Outcome(f"[{wrapped.place.cwd}][bash][-c][a b]", 9)


async def test_it_gets_to_clean_up_when_the_command_is_stopped(wrapped, wrapper):
    wrapper.write_text("#!/bin/sh\ntrap ': >cleaned; exit' TERM\n: >began\nwhile :; do sleep 0.01; done\n")
    task = wrapped.start("true")
    await until((wrapped.place.cwd / "began").exists)
    task.cancel()
    await asyncio.wait([task])
    assert (wrapped.place.cwd / "cleaned").exists()


@pytest.mark.parametrize("path", [None, "/no/such/wrapper", "./wrapper", "/etc/passwd"])
async def test_without_a_usable_one_nothing_runs(wrapped, wrapper, monkeypatch, path):
    monkeypatch.chdir(wrapper.parent)
    with pytest.raises(SandboxError, match="--wrapper PATH"):
        await wrapped.set(wrapper=path)("true")


async def test_one_that_the_agent_could_rewrite_is_refused(wrapped, wrapper):
    with pytest.raises(SandboxError, match="can rewrite it"):
        await wrapped.set(wrapper=shutil.copy(wrapper, wrapped.place.cwd))("true")
