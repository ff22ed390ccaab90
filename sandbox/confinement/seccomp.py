"""The system calls that a confined process may make. All others fail with EPERM."""

import ctypes
import errno
import os
import socket
import struct
import termios
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from pepe.sandbox.confinement import kernel, landlock

_MFD_CLOEXEC = 1
_ALWAYS = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close dup dup2 dup3
    pipe pipe2 sendfile splice copy_file_range fsync fdatasync ftruncate flock fadvise64
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir umask mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2
    link linkat symlink symlinkat
    mmap munmap mremap mprotect madvise msync mincore brk membarrier get_mempolicy mbind
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    eventfd eventfd2 timerfd_create timerfd_settime timerfd_gettime signalfd signalfd4
    futex futex_waitv set_robust_list set_tid_address rseq arch_prctl sched_yield getcpu
    sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getparam sched_getscheduler getpriority
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigpending rt_sigtimedwait sigaltstack restart_syscall
    alarm pause setitimer getitimer timer_settime timer_gettime timer_getoverrun timer_delete
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times getrusage getrlimit sysinfo uname
    getpid getppid gettid getuid geteuid getgid getegid getresuid getresgid getgroups getpgrp getpgid getsid capget
    getrandom exit exit_group wait4 waitid
    sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg shutdown getsockname getpeername getsockopt setsockopt
"""
# Landlock does not cover modes, owners or times, and a process that left its group could not be killed with it.
# Each libzmq thread sets its scheduling as it starts, which may be after the filter, and aborts if refused.
_PRETEND = """
    chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat setsid setpgid
    sched_setscheduler sched_setparam
"""
# Callers take these errors to mean "use the older way", and the older way's arguments can be checked.
# A POSIX timer could also send the SIGCONT that frees a worker while its folder is measured.
_ABSENT = "clone3 openat2 memfd_create pidfd_open io_uring_setup timer_create"
_UNSUPPORTED = """
    fallocate getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
"""
# A further filter can only take more away, as from a program that is started with no right to start others.
_PROCESSES = "fork vfork execve execveat seccomp"
_NETWORK = "connect bind listen accept accept4"
_ON_SELF = "prlimit64 sched_setaffinity"
# For shell commands only. A keeper finds a process in any group, and without capabilities no other id can be taken.
_COMMANDS = "setsid setpgid setuid setgid setreuid setregid setresuid setresgid timer_create"
_BROKERED_FILES = "chmod fchmod fchmodat utimensat"
_BROKERED_SIGNALS = "kill tgkill"
# Newer than many a libseccomp. The number is the same on every architecture.
_FCHMODAT2 = 452

# Duplicating, flags, and record locks. Not F_SETOWN, F_SETSIG or F_SETLEASE, which reach other processes.
_FCNTL = (0, 1, 2, 3, 4, 5, 6, 7, 36, 37, 38, 1030, 1032)
_IOCTL = ("TCGETS", "TIOCGWINSZ", "TIOCGPGRP", "FIONREAD", "FIONBIO", "FIOCLEX", "FIONCLEX")
_CLONE_FILES, _CLONE_THREAD = 0x400, 0x0001_0000
_CLOSE_RANGE_UNSHARE = 2
_SET_ID = 0o6000
_CREATES = os.O_CREAT | 0o2000_0000  # the bit that O_TMPFILE adds to O_DIRECTORY
_CLONE_NAMESPACES_AND_PARENT = 0x7E02_8000
_INT, _POINTER = 2**32 - 1, 2**64 - 1
_SOCKET_TYPE = 0xF
_SET_MODE_FILTER, _ALL_THREADS, _NEW_LISTENER, _THREAD_AS_ERROR = 1, 1, 8, 16
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF_0000, 0x7FC0_0000, 0x0005_0000
# Stands for the process's id in a compiled filter, so that a launcher compiles once for all its workers.
_SELF = 0x7E1F_5E1F

Match = tuple[int, int, int] | tuple[int]
"""An argument's position, a mask, and the value that the masked argument must have. A position alone: not zero."""
Rule = tuple[int, str | int, Sequence[Match]]
"""An action, the call that it is taken for, and what the call's arguments must match."""


@dataclass(frozen=True)
class Filter:
    program: bytes
    system_call: int

    def install(self) -> None:
        """Bind every thread of this process."""
        if thread := self._load(_ALL_THREADS):
            raise OSError(errno.ESRCH, f"seccomp could not bind thread {thread}")

    def install_for_broker(self, broker: socket.socket, unbrokered: "Filter") -> None:
        """Bind every thread, and send `broker` the descriptor on which the brokered calls arrive."""
        try:
            listener = self._load(_ALL_THREADS | _THREAD_AS_ERROR | _NEW_LISTENER)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            # A process can have one listener, and some container runtimes have taken it.
            unbrokered.install()
        else:
            socket.send_fds(broker, [b"."], [listener])
            os.close(listener)

    def _load(self, flags: int) -> int:
        program = self.program
        for stand_in, value in ((_SELF, os.getpid()), (-_SELF, -os.getpgrp())):
            program = program.replace(struct.pack("=i", stand_in), struct.pack("=i", value))
        buffer = ctypes.create_string_buffer(program, len(program))
        header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
        return kernel.syscall(self.system_call, _SET_MODE_FILTER, flags, header)


@cache
def compile_filter(*, processes: bool, sockets: bool, landlock_abi: int) -> Filter:
    """Raises RuntimeError when libseccomp is not installed."""
    allowed = ((_ALLOW, name, matches) for name, matches in _allowed(processes, sockets, landlock_abi))
    return _compile([*_answered(), *allowed])


@cache
def compile_signal_filter(*, sockets: bool, landlock_abi: int) -> Filter:
    """A worker's filter with child processes, whose signals a broker judges."""
    brokered = _BROKERED_SIGNALS.split()
    allowed = ((_ALLOW, *rule) for rule in _allowed(True, sockets, landlock_abi) if rule[0] not in brokered)
    return _compile([*_answered(), *allowed, *((_NOTIFY, name, []) for name in brokered)])


@cache
def compile_command_filter(*, sockets: bool, landlock_abi: int) -> Filter:
    """A worker's filter with child processes, widened for a shell command under a keeper and its broker."""
    brokered = _BROKERED_FILES.split() + (_BROKERED_SIGNALS.split() if landlock_abi < landlock.SIGNAL_ABI else [])
    ours: list[Rule] = [(_NOTIFY, name, []) for name in brokered]
    ours += [(_ALLOW, name, []) for name in _COMMANDS.split()]
    replaced = {name for _, name, _ in ours}
    allowed = ((_ALLOW, name, matches) for name, matches in _allowed(True, sockets, landlock_abi))
    return _compile([*ours, *(rule for rule in (*_answered(), *allowed) if rule[1] not in replaced)])


@cache
def brokered_calls() -> dict[int, str]:
    """The names of the calls that a broker may be handed, by their numbers here."""
    import pyseccomp

    names = f"{_BROKERED_FILES} {_BROKERED_SIGNALS}".split()
    return {pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name): name for name in names}


def _compile(rules: list[Rule]) -> Filter:
    import pyseccomp

    compiled = pyseccomp.SyscallFilter(_ERRNO | errno.EPERM)
    for action, call, matches in rules:
        # A negative number is a call that this architecture, or this libseccomp, does not have.
        if isinstance(call, int) or pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, call) >= 0:
            tests = ((at, pyseccomp.MASKED_EQ, *test) if test else (at, pyseccomp.NE, 0) for at, *test in matches)
            compiled.add_rule(action, call, *(pyseccomp.Arg(*test) for test in tests))
    # Pythons that are built for old C libraries, such as conda-forge's, have no os.memfd_create.
    memfd_create = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "memfd_create")
    with open(kernel.syscall(memfd_create, b"seccomp", _MFD_CLOEXEC), "w+b") as file:
        compiled.export_bpf(file)
        file.seek(0)
        return Filter(file.read(), pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "seccomp"))


def _answered() -> Iterator[Rule]:
    for names, number in ((_PRETEND, 0), (_ABSENT, errno.ENOSYS), (_UNSUPPORTED, errno.EOPNOTSUPP)):
        yield from ((_ERRNO | number, name, []) for name in names.split())
    yield _ERRNO | errno.ENOSYS, _FCHMODAT2, []
    # Setting a path's times to "now" must fail: if it succeeded, Path.touch would take a missing file to exist.
    yield _ERRNO, "utimensat", [(2,)]
    yield _ERRNO, "utimensat", [(1, _POINTER, 0)]


def _allowed(processes: bool, sockets: bool, landlock_abi: int) -> Iterator[tuple[str, Sequence[Match]]]:
    plain = f"{_ALWAYS} {_PROCESSES if processes else ''} {_NETWORK if sockets else ''}"
    yield from ((name, []) for name in plain.split())
    yield from (("fcntl", [(1, _INT, command)]) for command in _FCNTL)
    yield from (("ioctl", [(1, _INT, getattr(termios, command))]) for command in _IOCTL)
    yield from (("prctl", [(0, _INT, option)]) for option in (kernel.PR_SET_NAME, kernel.PR_GET_NAME))
    yield from ((name, [(0, _INT, target)]) for name in _ON_SELF.split() for target in (0, _SELF))
    yield "setrlimit", []
    # A thread with its own table of descriptors would have its own limit, and hold files out of the watchdog's sight.
    thread = _CLONE_THREAD | _CLONE_FILES
    yield "clone", [(0, _CLONE_NAMESPACES_AND_PARENT | thread, thread)]
    yield "close_range", [(2, _CLOSE_RANGE_UNSHARE, 0)]
    yield from ((name, [(mode, _SET_ID, 0)]) for name, mode in (("creat", 1), ("mknod", 1), ("mknodat", 2)))
    if processes:
        yield "clone", [(0, _CLONE_NAMESPACES_AND_PARENT | _CLONE_THREAD, 0)]
        # Rust starts processes over such a pair. Like a stream, it stays tied to its peer.
        yield "socketpair", [(0, _INT, socket.AF_UNIX), (1, _SOCKET_TYPE, socket.SOCK_SEQPACKET)]
    # Streams only: a datagram pair can send to any socket path.
    yield "socketpair", [(0, _INT, socket.AF_UNIX), (1, _SOCKET_TYPE, socket.SOCK_STREAM)]
    for family in (socket.AF_INET, socket.AF_INET6) if sockets else ():
        # Naming another protocol, such as SCTP, would have the kernel load its module.
        for kind, protocol in ((socket.SOCK_STREAM, socket.IPPROTO_TCP), (socket.SOCK_DGRAM, socket.IPPROTO_UDP)):
            for named in (0, protocol):
                yield "socket", [(0, _INT, family), (1, _SOCKET_TYPE, kind), (2, _INT, named)]
    yield from _left_open_by_landlock(landlock_abi)


def _left_open_by_landlock(landlock_abi: int) -> Iterator[tuple[str, Sequence[Match]]]:
    if landlock_abi >= landlock.SIGNAL_ABI:
        yield from ((name, []) for name in ("kill", "tkill", "tgkill"))
    else:
        yield from (("kill", [(0, _INT, target & _INT)]) for target in (0, _SELF, -_SELF))
        yield "tgkill", [(0, _INT, _SELF)]
    if landlock_abi >= landlock.TRUNCATE_ABI:
        yield "truncate", []
    # O_TRUNC needs write access, which Landlock checks. Access mode 3 asks for neither reading nor writing.
    accesses = ((os.O_TRUNC | os.O_ACCMODE, os.O_RDONLY), (os.O_ACCMODE, os.O_WRONLY), (os.O_ACCMODE, os.O_RDWR))
    for name, flags in (("open", 1), ("openat", 2)):
        for mask, access in accesses:
            # A new file may not be set-id: it would lend this user's rights to whoever runs it outside.
            yield name, [(flags, mask | _CREATES, access)]
            yield name, [(flags, mask, access), (flags + 1, _SET_ID, 0)]
