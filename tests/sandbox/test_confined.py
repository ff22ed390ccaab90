import os
import shutil
import socket
import stat
import subprocess

import pytest

from pepe.sandbox import confined as backend
from pepe.sandbox.command import SandboxError
from pepe.sandbox.confinement import landlock

pytestmark = pytest.mark.anyio


@pytest.fixture
def private(tmp_path):
    file = tmp_path / "private"
    file.write_text("secret")
    file.chmod(0o600)
    os.utime(file, (1000, 1000))
    return file


@pytest.mark.slow
async def test_only_the_agents_folders_and_the_systems_are_in_reach(confined, private):
    await confined.output('touch a "$PEPE_WORKSPACE/b" "$PEPE_SHARED/c" ~/d "$(mktemp)"; cat /etc/passwd')
    for text in (f"cat {private}", f"echo >{private}", f"ls {private.parent}", f"cat /proc/{os.getpid()}/environ"):
        refused = await confined(text)
        assert "Permission denied" in refused.output
        assert "$TMPDIR" in refused.hint
    assert (await confined(f"ln {private} link")).status == 1
    assert private.read_text() == "secret"


async def test_modes_and_times_change_inside(confined):
    await confined.output(
        """set -e; mkdir sub; cd sub; printf '#!/bin/sh\\necho ran\\n' >script; chmod 750 script; ./script
        touch -d @2000 script; touch -a -d @1000 script; cp -p script copy
        ln -s script link; touch -h -d @3000 link; tar cf all.tar script; mkdir out; tar xpf all.tar -C out"""
    )
    folder = confined.place.cwd / "sub"
    for name in ("script", "copy", "out/script"):
        status = (folder / name).stat()
        assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o750, 2000)
    assert (folder / "link").lstat().st_mtime == 3000


@pytest.mark.slow
async def test_modes_and_times_do_not_change_outside(confined, private):
    sibling = confined.place.cwd.with_name(f"{confined.place.cwd.name}shop")
    sibling.mkdir(0o700)
    (confined.place.cwd / "link").symlink_to(private)
    for target in (private, "link", "../../private", f"/proc/self/root{private}", f"'{sibling}'"):
        for change in ("chmod 777", "touch -c"):
            assert (await confined(f"{change} {target}")).status == 1
    assert (stat.S_IMODE(private.stat().st_mode), private.stat().st_mtime) == (0o600, 1000)
    assert stat.S_IMODE(sibling.stat().st_mode) == 0o700


@pytest.mark.parametrize("old_kernel", [False, True], ids=["by landlock", "by the broker"])
async def test_signals_reach_only_the_commands_own_processes(confined, monkeypatch, old_kernel):
    if old_kernel:
        monkeypatch.setattr(landlock, "abi", lambda: landlock.SIGNAL_ABI - 1)
    own = "sleep 600 & kill $!; wait $!; echo $?; timeout 0.01 sleep 600; echo $?"
    assert (await confined.output(own)).split()[-2:] == ["143", "124"]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        for target in (bystander.pid, -bystander.pid, "$PPID"):
            assert "not permitted" in (await confined(f"kill -TERM -- {target}")).output
        assert bystander.poll() is None


async def test_the_network_is_off_until_it_is_set(confined):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f": >/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert "pepe run --network" in (await confined(connect)).hint
        await confined.set(network=True).output(connect)
    with pytest.raises(SandboxError, match="only Docker knows the network 'internal'"):
        await confined.set(network="internal")("true")


@pytest.mark.skipif(not shutil.which("python3", path="/usr/bin"), reason="the system has no Python")
async def test_unix_sockets_and_more_memory_are_refused(confined):
    confined.set(network=True, memory_mb=64)
    unix = await confined.run("python3", "-c", "import socket; socket.socket(socket.AF_UNIX)")
    assert "PermissionError" in unix.output
    assert "MemoryError" in (await confined.run("python3", "-c", "b'x' * 200_000_000")).output


@pytest.mark.skipif(not all(shutil.which(name, path="/usr/bin") for name in ("make", "cc")), reason="no make or cc")
async def test_a_program_can_be_built_and_run(confined):
    (confined.place.cwd / "answer.c").write_text("int main(void) { return 42; }\n")
    assert (await confined("make answer && ./answer")).status == 42


async def test_a_command_does_not_run_if_confinement_fails(confined, monkeypatch):
    real = backend._confinement

    def with_a_broken_filter(*arguments):
        confinement = real(*arguments)
        return {**confinement, "brokered": {**confinement["brokered"], "program": b"\xff" * 8}}

    monkeypatch.setattr(backend, "_confinement", with_a_broken_filter)
    with pytest.raises(SandboxError, match="could not run"):
        await confined("touch ran")
    assert not (confined.place.cwd / "ran").exists()
