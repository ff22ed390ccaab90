"""What a confined process may reach, and applying that in the one order that is safe."""

import resource
import sys
from dataclasses import dataclass
from functools import cache

from pepe.sandbox.confinement import kernel, landlock, seccomp

DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_DESCRIPTORS = 1024


@dataclass(frozen=True)
class Policy:
    read: tuple[str, ...]
    write: tuple[str, ...]
    memory_bytes: int
    file_bytes: int
    processes: bool = False
    sockets: bool = False


@cache
def obstacle() -> str | None:
    """Why this machine cannot confine a process, or None if it can."""
    if sys.platform != "linux":
        return "confinement needs Linux"
    if not landlock.abi():
        return "the kernel has no Landlock (it needs Linux 5.13 or newer, with landlock among its LSMs)"
    try:
        kernel.prctl(kernel.PR_GET_SECCOMP)
    except OSError:
        return "the kernel has no seccomp"
    try:
        import pyseccomp  # noqa: F401
    except (ImportError, OSError, RuntimeError):
        return "libseccomp is not installed (Debian: apt install libseccomp2)"
    return None


def filter_for(policy: Policy) -> seccomp.Filter:
    """The policy's system call filter. Compiled once per process, and inherited by its forks."""
    return seccomp.compile_filter(processes=policy.processes, sockets=policy.sockets, landlock_abi=landlock.abi())


def confine_files(policy: Policy) -> seccomp.Filter:
    """Apply all but the system call filter, and return that to install. Call this before any thread exists."""
    calls = filter_for(policy)
    restrict(policy)
    return calls


def restrict(policy: Policy) -> None:
    """`confine_files` for a caller that brings its own filter."""
    # RLIMIT_AS would count address space that runtimes reserve and never touch.
    caps = {
        resource.RLIMIT_DATA: policy.memory_bytes,
        resource.RLIMIT_FSIZE: policy.file_bytes,
        resource.RLIMIT_NOFILE: _DESCRIPTORS,
        resource.RLIMIT_CORE: 0,
    }
    for kind, cap in caps.items():
        hard = resource.getrlimit(kind)[1]
        cap = cap if hard == resource.RLIM_INFINITY else min(cap, hard)
        resource.setrlimit(kind, (cap, cap))
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    kernel.drop_capabilities()
    landlock.restrict(policy.read, (*policy.write, *DEVICES), execute=policy.processes, version=landlock.abi())
