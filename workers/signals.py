"""Signals among the processes of a worker with `exec`, on a kernel whose Landlock cannot scope them.

A filter knows only the worker's own id, which would break `Popen.kill` and a child's `abort`. So the worker hands the
launcher its filter's listener, and the launcher lets through what is aimed at the worker's process group.
"""

import errno
import os
import select
import socket
from collections.abc import Sequence
from functools import partial

from pepe.sandbox.confinement import landlock, notices, seccomp
from pepe.sandbox.confinement.policy import Policy


def brokered_filter(policy: Policy | None) -> seccomp.Filter | None:
    """The filter to use in the place of the policy's own, if its signals need a broker."""
    if policy and policy.processes and (abi := landlock.abi()) < landlock.SIGNAL_ABI:
        return seccomp.compile_signal_filter(sockets=policy.sockets, landlock_abi=abi)
    return None


def hand_over(line: int, brokered: seccomp.Filter, unbrokered: seccomp.Filter) -> None:
    """In the worker: install a filter. Neither `line` nor the listener is left for the plugin to find."""
    with socket.socket(fileno=line) as launcher:
        brokered.install_for_broker(launcher, unbrokered)


class SignalBroker:
    """In the launcher. It adds its descriptors to `poller`."""

    def __init__(self, poller: "select.poll") -> None:
        self._poller = poller
        self._lines: dict[int, tuple[socket.socket, int]] = {}
        self._groups: dict[int, int] = {}

    def expect(self, line: socket.socket, worker: int) -> None:
        self._lines[line.fileno()] = line, worker
        self._poller.register(line, select.POLLIN)

    def attend(self, descriptor: int, events: int) -> None:
        if descriptor in self._lines:
            line, worker = self._lines.pop(descriptor)
            self._poller.unregister(descriptor)
            with line:
                for listener in socket.recv_fds(line, 1, 1)[1]:
                    self._groups[listener] = worker
                    self._poller.register(listener, select.POLLIN)
        elif events & select.POLLIN:
            notices.answer(descriptor, partial(_decide, self._groups[descriptor]))
        elif events & select.POLLHUP:
            self._poller.unregister(descriptor)
            del self._groups[descriptor]
            os.close(descriptor)


def _decide(group: int, number: int, caller: int, arguments: Sequence[int]) -> int:
    target = notices.signed(arguments[0])
    if target in (0, -group) or (target > 0 and os.getpgid(target) == group):
        return notices.GO_AHEAD
    raise OSError(errno.EPERM, "not the worker's")
