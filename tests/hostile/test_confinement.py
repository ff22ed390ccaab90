"""Every attempt succeeds in an ordinary process. Under confinement, exactly those do that a grant allows."""

import subprocess

import pytest

from hostile import scenarios
from hostile.apart import run_apart
from hostile.attempts import HONEST, PROCESSES, SOCKETS, WORKSPACE
from pepe.sandbox.confinement.landlock import ABI_CAP

GRANTED = {
    "none": set(),
    "sockets": SOCKETS,
    "exec": PROCESSES,
    "workspace read": {"read the workspace"},
    "workspace write": WORKSPACE,
    "read_paths": {"read the weights"},
}
COMMANDS = {"offline": PROCESSES | WORKSPACE, "online": PROCESSES | WORKSPACE | SOCKETS}
REFUSE = """
import errno, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.ERRNO(errno.{}), {})
rules.load()
"""
# Its own mounts, none passed on, and its own network with only loopback.
OWN_NETWORK = """
import ctypes, fcntl, socket, struct
libc = ctypes.CDLL(None)
if libc.unshare(0x4002_0000) or libc.mount(None, b"/", None, 0x4_4000, None):
    sys.exit("no namespaces")
with socket.socket() as handle:
    fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 1))
with open(conf := f"{sys.argv[3]}/resolv.conf", "w") as file:
    file.write("nameserver 127.0.0.1")
if libc.mount(conf.encode(), b"/etc/resolv.conf", None, 0x1000, None):
    sys.exit("no mount")
"""


@pytest.mark.parametrize("abi", ["", "1"], ids=["this kernel", "as on Linux 5.13"])
def test_only_what_is_granted_succeeds(user, abi):
    report = run_apart(scenarios.every_attempt, user=user, env={ABI_CAP: abi})
    assert report["control"] == report["attempts"]
    for grant, allowed in GRANTED.items():
        for place in ("at import", "in a call"):
            assert set(report["workers"][grant][place]) == {*HONEST, *allowed}, (grant, place)
    assert set(report["workers"]["exec"]["in a child"]) == {*HONEST, *PROCESSES}
    for name, succeeded in report["commands"].items():
        assert set(succeeded) == {*HONEST, *COMMANDS[name]}, name
    assert report["after"] == report["before"]


@pytest.mark.parametrize(
    ("before", "lack"),
    [
        (REFUSE.format("ENOSYS", "444"), "no Landlock"),
        (REFUSE.format("EINVAL", "'prctl', pyseccomp.Arg(0, pyseccomp.EQ, 21)"), "no seccomp"),
    ],
    ids=["no Landlock", "no seccomp"],
)
def test_where_the_kernel_cannot_confine_nothing_runs_without_consent(before, lack):
    report = run_apart(scenarios.without_confinement, before=before)
    assert (report["refused"], report["ran"]) == ("unconfined", False)
    assert lack in report["why"]
    assert "--allow-unconfined" in report["why"]
    assert lack in report["command"]
    assert report["allowed"] == "answered"
    assert report["hung"] in ("timeout", "starting")


def test_with_sockets_a_name_is_resolved_by_dns():
    if subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode:
        pytest.skip("a name server of the test's own needs namespaces")
    assert run_apart(scenarios.asking_a_name_server, before=OWN_NETWORK) == ["exception", "192.0.2.7"]


def test_abuse_of_the_wire_ends_only_that_worker_and_costs_the_supervisor_little():
    report = run_apart(scenarios.abuse_of_the_wire)
    assert report["reasons"] == scenarios.MISDEEDS
    assert len(set(map(int, report["workers"]))) == len(scenarios.MISDEEDS)
    assert report["steady"][0] == report["steady"][1]
    assert report["cost"] < 50_000_000
