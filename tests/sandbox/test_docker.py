"""A container: what is in it, what a command can do to it, and what it makes of other images."""

import json
import os
import shutil
import socket
from dataclasses import replace

import pytest

from pepe.sandbox.command import Outcome, SandboxError
from pepe.sandbox.docker import container, mounts
from pepe.sandbox.docker.spec import Spec
from support.engine import containers_of

pytestmark = [pytest.mark.anyio, pytest.mark.docker]


@pytest.fixture
def derive(docker_api, docker_image, home):
    """Makes an image from the test image, by running a script in it and applying Dockerfile lines."""
    made = []

    def derive(script="true", changes=()):
        source = docker_api.create_container(docker_image, ["sh", "-c", script], network_disabled=True)
        docker_api.start(source)
        assert docker_api.wait(source)["StatusCode"] == 0
        made.append(docker_api.commit(source, changes=list(changes))["Id"])
        docker_api.remove_container(source)
        return made[-1]

    yield derive
    for name in containers_of(home.root):
        docker_api.remove_container(name, force=True)
    for image in made:
        docker_api.remove_image(image, force=True)


@pytest.mark.slow
async def test_a_command_is_shut_in(docker, tmp_path):
    (tmp_path / "private").write_text("x")
    status = await docker.output("cat /proc/self/status; ls /sys/class/net | grep -c ^eth || true")
    assert "CapEff:\t0000000000000000\n" in status
    assert "NoNewPrivs:\t1\n" in status
    assert status.endswith("\n0\n")
    assert (await docker(f"cat {tmp_path}/private")).status == 1
    refused = await docker("touch /usr/x")
    assert "Read-only file system" in refused.output
    assert "$HOME" in refused.hint
    await docker.output('touch /tmp/a ~/b "$PEPE_WORKSPACE/c" "$PEPE_SHARED/d" e')
    assert [os.listdir(folder) for folder in docker.place.folders] == [["e"], ["c"], ["d"], ["b"]]


@pytest.mark.slow
async def test_the_engine_holds_the_limits_and_neither_secrets_nor_output(docker, docker_api, home):
    docker.set(memory_mb=64, cpus=1000, pids=40)
    docker.env["TOKEN"] = "exposed-value"
    assert await docker.output("echo $TOKEN") == "exposed-value\n"
    details = docker_api.inspect_container(*containers_of(home.root))
    assert "exposed-value" not in json.dumps([details, *map(docker_api.exec_inspect, details["ExecIDs"])])
    limits = details["HostConfig"]
    assert (limits["LogConfig"]["Type"], limits["Init"], limits["PidsLimit"]) == ("none", True, 40)
    assert limits["NanoCpus"] == docker_api.info()["NCPU"] * 10**9
    greedy = await docker.run("python3", "-c", "b'x' * 200_000_000")
    assert greedy.status == 137
    assert "memory limit" in greedy.hint


@pytest.mark.slow
async def test_neither_orphans_nor_a_full_process_table_wear_a_container_out(docker):
    docker.set(pids=32)
    name = await docker.output("for i in $(seq 100); do (true &); sleep 0.001; done; echo $HOSTNAME")
    full = await docker.run("python3", "-c", "import os, signal\nwhile os.fork(): pass\nsignal.pause()")
    assert "BlockingIOError" in full.output
    assert await docker.output("echo $HOSTNAME") == name


@pytest.mark.slow
async def test_a_command_cannot_open_the_runner_or_init(docker):
    script = """
    until pgrep -x cat >/dev/null; do :; done
    for process in /proc/[0-9]*; do
        grep -qaE '^/.pepe/sh|read -r line' $process/cmdline && [ $process != /proc/$$ ] || continue
        echo found
        for file in fd/0 fd/3 mem environ; do (: <$process/$file) 2>/dev/null && echo opened $process/$file; done
    done; true"""
    assert await docker.output(script) == "found\n" * 4


@pytest.mark.slow
async def test_writing_to_the_stream_behind_the_pipe_forges_nothing(docker):
    script = r"""
    until relay=$(pgrep -x cat); do :; done
    setsid sh -c "while :; do echo late; sleep 0.01; done" >/proc/$relay/fd/1 2>&1 &
    printf '\2\0\0\0\0\0\0\15status 0\nend\n' >/proc/$relay/fd/1 && exit 7"""
    outcome = await docker(script)
    assert (outcome.status, "status 0\nend\n" in outcome.output) == (7, True)
    assert await docker("sleep 0.05; echo own") == Outcome("own\n", 0)


@pytest.mark.slow
async def test_a_runner_that_commands_could_open_serves_only_one(docker, monkeypatch):
    monkeypatch.setattr(container, "_BOOT", container._BOOT.replace("chmod 111", "chmod 555"))
    assert await docker.output("echo $HOSTNAME") != await docker.output("echo $HOSTNAME")


@pytest.mark.slow
async def test_a_command_that_kills_the_runner_is_not_run_again(docker):
    outcome = await docker("echo ran >>count; kill -KILL -1")
    assert outcome.status == 137
    assert "not run again" in outcome.hint
    assert await docker.output("cat count") == "ran\n"


@pytest.mark.slow
async def test_a_stopped_runner_does_not_hold_up_the_deadline(docker, home):
    await docker.output("true")
    assert (await docker("kill -STOP -1", timeout_ms=300)).timed_out
    assert containers_of(home.root) == []


@pytest.mark.slow
async def test_the_network_is_off_until_it_is_named(docker):
    offline = await docker.run("python3", "-c", "import socket; socket.getaddrinfo('name.invalid', 80)")
    assert "pepe run --network" in offline.hint
    assert "pepe sandbox set --network" in offline.hint
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f": >/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert (await docker(connect)).status == 1
        await docker.set(network="host").output(connect)
    await docker.set(network=True).output("true")
    with pytest.raises(SandboxError, match="no-such-network"):
        await docker.set(network="no-such-network")("true")


@pytest.mark.slow
async def test_an_image_keeps_its_variables_but_not_its_entry_point(docker, derive):
    lines = ["ENV PATH=/opt/bin:/usr/bin:/bin FLAVOUR=mint", 'ENTRYPOINT ["/bin/false"]', "USER daemon", "WORKDIR /opt"]
    docker.set(image=derive("ln -sf bash /bin/sh", lines))
    docker.env["PATH"] = "/on/the/host"
    expected = f"mint /opt/bin:/usr/bin:/bin:{docker.place.home}/.local/bin é'\n"
    assert await docker.output("sleep 600 &\necho $FLAVOUR $PATH é\\'") == expected


@pytest.mark.slow
async def test_an_image_without_a_shell_is_named(docker, derive, home):
    docker.set(image=derive("rm /bin/sh"))
    with pytest.raises(SandboxError, match=r"needs /bin/sh.*--image"):
        await docker("true")
    assert containers_of(home.root) == []


@pytest.mark.slow
async def test_busybox_is_enough(docker, small_image, strays):
    docker.set(image=small_image)
    docker.env["TEXT"] = text = "a'b\n$c é\x81"
    outcome = await docker.run("sh", "-c", f'{strays.script}; printf %s "$TEXT" "$1"; exit 5', "sh", text)
    assert (outcome, strays.count()) == (Outcome(text * 2, 5), 0)
    assert await docker.run("hostname") == await docker.run("hostname")
    missing = await docker("true")
    assert (missing.status, missing.output) == (127, "bash: command not found\n")
    assert "--image" in missing.hint


@pytest.mark.slow
async def test_a_mount_that_is_not_our_folder_is_refused(docker, tmp_path, home):
    cwd = docker.place.cwd
    (tmp_path / "other").mkdir()
    for source, reason in (("other", "does not see"), ("missing", "does not exist")):
        with pytest.raises(SandboxError, match=f"{reason}.*host_paths"):
            await docker.set(host_paths={str(cwd): str(tmp_path / source)})("touch ran")
    assert [*cwd.iterdir(), *(tmp_path / "other").iterdir(), *containers_of(home.root)] == []
    assert not (tmp_path / "missing").exists()


@pytest.mark.slow
async def test_a_read_only_folder_is_known_by_its_inode(docker, tmp_path, monkeypatch):
    monkeypatch.setattr(mounts, "_sign", lambda folder, name: (str(folder), str(folder.stat().st_ino)))
    await docker.output("true")
    with pytest.raises(SandboxError, match="does not see"):
        await docker.set(host_paths={str(docker.place.cwd): str(docker.place.shared)})("true")


@pytest.mark.slow
async def test_host_paths_give_the_engine_its_own_name_for_a_folder(docker, docker_api, tmp_path, home):
    (tmp_path / "as-the-engine-sees-it").symlink_to(tmp_path / "agent")
    docker.set(host_paths={"/": "/wrong", str(tmp_path / "agent"): str(tmp_path / "as-the-engine-sees-it")})
    assert await docker.output("touch made; pwd") == f"{docker.place.cwd}\n"
    assert (docker.place.cwd / "made").exists()


@pytest.mark.slow
async def test_host_paths_cover_the_skills_too(docker, tmp_path):
    ours = tmp_path / "skills"
    (tmp_path / "other").mkdir()
    ours.mkdir()
    (ours / "deploy.md").write_text("Ship it")
    (tmp_path / "as-the-engine-sees-it").symlink_to(ours)
    docker.place = replace(docker.place, skills=(ours,))
    with pytest.raises(SandboxError, match=f"does not see {ours}.*host_paths"):
        await docker.set(host_paths={str(ours): str(tmp_path / "other")})("true")
    docker.set(host_paths={str(ours): str(tmp_path / "as-the-engine-sees-it")})
    assert await docker.output(f"cat {ours}/deploy.md") == "Ship it"
    assert "Read-only" in (await docker(f"touch {ours}/new.md")).output


@pytest.mark.slow
async def test_a_folder_made_anew_is_mounted_anew(docker):
    await docker.output("touch old")
    shutil.rmtree(docker.place.cwd)
    docker.place.cwd.mkdir()
    (docker.place.cwd / "new").touch()
    assert await docker.output("ls") == "new\n"


async def test_a_folder_with_the_engines_socket_is_refused(docker):
    spec = Spec.of(replace(docker.place, cwd=docker.place.cwd.parent), docker.settings)
    with pytest.raises(SandboxError, match="holds Docker's socket"):
        mounts.refuse_engine_socket(spec, docker.place.cwd / "docker.sock")
