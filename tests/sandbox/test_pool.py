"""Which container a command gets, and that none is left behind."""

import asyncio
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from pepe.sandbox.command import SandboxError
from pepe.sandbox.docker.engine import Engine
from pepe.sandbox.docker.owner import Owner
from pepe.sandbox.docker.pool import Caps, Pool
from support.engine import containers_of
from support.waiting import until, wait_until

pytestmark = [pytest.mark.anyio, pytest.mark.docker]

NAME = "echo $HOSTNAME"


@pytest.fixture
def capped(docker, home):
    def capped(**caps):
        docker.sandbox = Pool(Engine(), home.root, Caps(**caps))
        return docker

    return capped


@pytest.mark.slow
async def test_a_container_stays_warm_for_its_agent_and_folder(docker, home):
    place = docker.place
    names = []
    for docker.place in (place, replace(place, agent_id="a_other"), replace(place, cwd=place.shared), place):
        names.append(await docker.output(NAME))
    assert names[0] == names[3]
    assert len(set(names)) == len(containers_of(home.root)) == 3
    await docker.sandbox.close()
    assert containers_of(home.root) == []
    assert list(home.locks.rglob("*.owner")) == []


@pytest.mark.slow
async def test_changed_settings_replace_the_container_and_keep_the_home(docker, home):
    first = await docker.output(f"echo kept >~/file; {NAME}")
    assert await docker.set(memory_mb=512).output(NAME) != first
    assert await docker.output("cat ~/file") == "kept\n"
    assert len(containers_of(home.root)) == 1


@pytest.mark.slow
async def test_commands_that_overlap_get_containers_up_to_the_cap(capped, home):
    shell = capped(per_folder=2)
    first, second = await shell.held("first"), await shell.held("second")
    with pytest.raises(SandboxError, match=r"did not run.*busy"):
        await shell("touch ran", timeout_ms=50)
    waiting = shell.start(NAME)
    shell.release("first")
    assert (await waiting).output == (await first).output
    shell.release("second")
    assert (await second).output != (await first).output
    assert len(containers_of(home.root)) == 2
    assert not (shell.place.cwd / "ran").exists()


@pytest.mark.slow
async def test_at_the_total_cap_an_idle_container_makes_room(capped, home):
    shell = capped(total=1)
    await shell.output("true")
    before = containers_of(home.root)
    shell.place = replace(shell.place, agent_id="a_other")
    await shell.output("true")
    assert len(after := containers_of(home.root)) == 1
    assert after != before


@pytest.mark.slow
async def test_an_idle_container_ends_and_a_busy_one_stays(capped, home):
    shell = capped(idle_seconds=0, tidy_seconds=0.02)
    busy = await shell.held("busy")
    await shell.output("true")
    await until(lambda: len(containers_of(home.root)) == 1)
    shell.release("busy")
    assert (await busy).status == 0
    await until(lambda: not containers_of(home.root))


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["kill", "pause"])
async def test_a_container_that_died_while_idle_is_replaced(docker, docker_api, home, fate, monkeypatch):
    first = await docker.output(NAME)
    monkeypatch.setattr("pepe.sandbox.docker.container._PING_SECONDS", 0.2)
    getattr(docker_api, fate)(*containers_of(home.root))
    assert await docker.output(f"echo ran >>count; {NAME}") != first
    assert (docker.place.cwd / "count").read_text() == "ran\n"
    assert len(containers_of(home.root)) == 1


@pytest.mark.slow
async def test_a_container_that_dies_under_a_command_does_not_repeat_it(docker, docker_api, home):
    task = await docker.held("main", "echo ran >>count")
    docker_api.kill(*containers_of(home.root))
    assert "not run again" in (await task).hint
    assert await docker.output("cat count") == "ran\n"


@pytest.mark.slow
async def test_cancelling_during_the_start_leaves_nothing(docker, home):
    task = docker.start("sleep 600")
    await until(lambda: containers_of(home.root))
    task.cancel()
    await asyncio.wait([task])
    assert [*containers_of(home.root), *docker.place.cwd.iterdir()] == []


@pytest.mark.slow
def test_a_container_that_never_started_does_not_outlive_a_killed_owner(docker_image, home):
    code = """
import sys, pathlib
from pepe.sandbox.docker.engine import Engine
from pepe.sandbox.docker.owner import Owner
owner = Owner(pathlib.Path(sys.argv[1]))
Engine().api.create_container(sys.argv[2], "true", labels=owner.labels)
sys.stdin.read()"""
    with subprocess.Popen([sys.executable, "-c", code, home.root, docker_image], stdin=subprocess.PIPE) as supervisor:
        wait_until(lambda: containers_of(home.root))
        supervisor.kill()
    wait_until(lambda: not containers_of(home.root))


@pytest.mark.slow
async def test_a_sweep_takes_only_the_containers_of_this_installs_dead_owners(docker, docker_image, home):
    dead, live = Owner(home.root), Owner(home.root)
    other_install = {**dead.labels, "pepe.owner": "has-no-file-here"}
    with closing(Engine()) as engine:
        for name, labels in (("dead", dead.labels), ("live", live.labels), ("other", other_install)):
            engine.api.create_container(docker_image, "true", labels=labels, name=f"{name}-{dead.labels['pepe.owner']}")
        dead.release(clean=False)
        try:
            await docker.output("true")
            await docker.sandbox.close()
            assert [name.split("-")[0] for name in containers_of(home.root)] == ["live", "other"]
            assert [file.stem for file in home.locks.rglob("*.owner")] == [live.labels["pepe.owner"]]
        finally:
            live.release(clean=True)
            for name in containers_of(home.root):
                engine.remove(name)


@pytest.mark.slow
async def test_a_project_whose_commands_take_every_container_they_can_leaves_one_for_another(capped):
    shell = capped(total=10, per_folder=20)
    held = [await shell.held(str(number)) for number in range(9)]
    with pytest.raises(SandboxError, match=r"did not run.*busy"):
        await shell("true", timeout_ms=50)
    shell.place = replace(shell.place, agent_id="a_other", shared=shell.place.home)
    assert await shell.output("echo ran") == "ran\n"
    for number in range(9):
        shell.release(str(number))
    await asyncio.gather(*held)
