"""What a worker's processes hold, read from /proc. Everything here blocks, and a process may end at any moment."""

import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

_GONE = (FileNotFoundError, ProcessLookupError)
# For each task that a worker may have. They bound the cost of a sample, which all other workers wait for.
_MAPS_BYTES, _DESCRIPTORS = 65_536, 32
# Not RssFile: the kernel can drop a file's pages, and they are shared with all who use the same library.
_PRIVATE = (b"RssAnon", b"VmSwap", b"HugetlbPages")
_PROPORTIONAL = (b"Pss_Anon", b"SwapPss")
_SHARED_ANONYMOUS = b"/dev/zero"
_NUMBER = re.compile(rb"^(\w+):\s+(\d+)", re.MULTILINE)

Inode = tuple[int, int]


class Unmeasurable(Exception):
    """The worker has put something out of sight. The message says what."""


@dataclass
class Usage:
    """`unlinked` has the bytes of each open file without a name, and `unseen` bounds those that cannot be opened."""

    tasks: int = 0
    memory: int = 0
    unlinked: dict[Inode, int] = field(default_factory=dict)
    unseen: int = 0


def members(groups: Iterable[int]) -> dict[int, list[int]]:
    """The processes in each of these process groups."""
    found: dict[int, list[int]] = {group: [] for group in groups}
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc") if found else ())):
        with suppress(ProcessLookupError, PermissionError):
            if (group := os.getpgid(pid)) in found:
                found[group].append(pid)
    return found


def cpu_seconds(pids: list[int], *, with_reaped: bool) -> float:
    total = 0.0
    for pid in pids:
        with suppress(OSError):
            # The id that clock_getcpuclockid(3) gives. It counts nanoseconds, so no work goes unnoticed.
            total += time.clock_gettime(~pid << 3 | 2)
            if with_reaped:
                ticks = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[13:15]
                total += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return total


def measure(pids: list[int], data_dir: str, *, max_tasks: int, max_memory: int) -> Usage:
    """Stops early past `max_tasks`. Raises Unmeasurable."""
    if len(pids) > max_tasks:
        return Usage(tasks=len(pids))
    survey = _Survey(os.fsencode(data_dir), max_tasks)
    for pid in pids:
        with suppress(*_GONE):
            survey.add(pid)
    return survey.usage(max_memory)


class _Survey:
    def __init__(self, data_dir: bytes, max_tasks: int) -> None:
        self._maps_left, self._descriptors_left = max_tasks * _MAPS_BYTES, max_tasks * _DESCRIPTORS
        self._data_dir = data_dir + b"/"
        self._usage = Usage()
        self._private: dict[str, int] = {}
        self._shared: dict[int, int] = {}
        self._mapped: set[int] = set()
        self._in_flight = False

    def add(self, pid: int) -> None:
        threads = os.listdir(f"/proc/{pid}/task")
        self._usage.tasks += len(threads)
        # The first thread can exit alone, and then shows neither the memory nor the files of those that go on.
        for thread in threads:
            task = f"/proc/{pid}/task/{thread}"
            try:
                if b"RssAnon" in (status := _numbers(f"{task}/status")):
                    mapped = self._scan_maps(task)
                    self._add_descriptors(task)
                    # Looking twice spares a file that was closed and unmapped between the two readings.
                    self._mapped |= mapped and mapped & self._scan_maps(task)
                    self._private[task] = _bytes(status, _PRIVATE)
                    self._usage.memory += _bytes(status, (b"VmPTE",))
                    return
            except _GONE:
                continue
            except PermissionError:
                # An exiting process is closed to us too, but by then it has no memory.
                if b"RssAnon" in _numbers(f"{task}/status"):
                    raise Unmeasurable("one of its processes cannot be inspected") from None

    def usage(self, max_memory: int) -> Usage:
        usage = self._usage
        usage.memory += sum(self._shared.values())
        if len(self._private) > 1 and usage.memory + sum(self._private.values()) > max_memory:
            # Forks share pages. Counting each once takes a walk of the page tables, so it is the second opinion.
            for task in self._private:
                with suppress(OSError):
                    self._private[task] = _bytes(_numbers(f"{task}/smaps_rollup"), _PROPORTIONAL)
        usage.memory += sum(self._private.values())
        if self._in_flight or self._mapped - {inode for _, inode in usage.unlinked}:
            usage.unseen = sum(map(_written, self._private))
        return usage

    def _scan_maps(self, task: str) -> set[int]:
        """Notes the shared memory, and returns the inodes of the unlinked files that are mapped."""
        mapped = set()
        maps = _read(f"{task}/maps", self._maps_left)
        self._maps_left -= len(maps)
        if not self._maps_left:
            raise Unmeasurable("it has too many memory maps to count")
        for line in maps.split(b"\n") if b" (deleted)\n" in maps else ():
            if not line.endswith(b" (deleted)"):
                continue
            span, _, offset, _, inode, path = line.split(None, 5)
            if path.startswith(self._data_dir):
                mapped.add(int(inode))
            elif path.startswith(_SHARED_ANONYMOUS):
                # At its whole size: its pages stay in memory after MADV_DONTNEED has taken them out of the count.
                start, end = (int(address, 16) for address in span.split(b"-"))
                self._shared[int(inode)] = max(self._shared.get(int(inode), 0), int(offset, 16) + end - start)
        return mapped

    def _add_descriptors(self, task: str) -> None:
        names = os.listdir(f"{task}/fd")
        self._descriptors_left -= len(names)
        if self._descriptors_left < 0:
            raise Unmeasurable("its processes hold too many descriptors to count")
        for name in names:
            with suppress(*_GONE):
                status = os.stat(f"{task}/fd/{name}")
                if stat.S_ISSOCK(status.st_mode):
                    self._in_flight |= bool(_numbers(f"{task}/fdinfo/{name}").get(b"scm_fds"))
                elif not status.st_nlink:
                    self._usage.unlinked[status.st_dev, status.st_ino] = status.st_blocks * 512


def _written(task: str) -> int:
    """All the bytes that a task's process has ever written."""
    try:
        counts = _numbers(f"{task.partition('/task/')[0]}/io")
    except OSError:
        if not os.path.exists("/proc/self/io"):
            raise Unmeasurable("it holds a deleted file of unknown size") from None
        return 0
    return max(counts[b"wchar"], counts[b"write_bytes"])


def _read(path: str, limit: int = -1) -> bytes:
    with open(path, "rb") as file:
        return file.read(limit)


def _numbers(path: str) -> dict[bytes, int]:
    return {name: int(value) for name, value in _NUMBER.findall(_read(path))}


def _bytes(kibibytes: dict[bytes, int], names: Iterable[bytes]) -> int:
    return 1024 * sum(kibibytes.get(name, 0) for name in names)
