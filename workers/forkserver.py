"""The launcher process: forks workers, reports how they end, and takes them with it when the supervisor goes.

A fork inherits this process's memory, so no secret, setting, message or log line ever passes through it.
"""

import gc
import os
import select
import shutil
import signal
import socket
import sys
from collections import deque
from contextlib import suppress
from typing import Any

import msgpack
import multiprocess

from pepe.sandbox.confinement import kernel, policy
from pepe.workers import runtime, signals


class ForkServer:
    def __init__(self, descriptor: int, folder: str) -> None:
        self._supervisor = socket.socket(fileno=descriptor)
        self._folder = folder
        self._orders = msgpack.Unpacker(use_list=False)
        self._descriptors: deque[int] = deque()
        self._workers: dict[int, Any] = {}
        self._context = multiprocess.get_context("fork")
        self._poller = select.poll()
        self._signals = signals.SignalBroker(self._poller)

    def serve(self) -> None:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if sys.platform == "linux":
            kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        for descriptor in (woken, self._supervisor.fileno()):
            self._poller.register(descriptor, select.POLLIN)
        try:
            self._report(event="ready", obstacle=policy.obstacle())
            # Frozen objects are never touched by the collector, so their pages stay shared with every fork.
            gc.freeze()
            gc.enable()
            while True:
                for descriptor, events in self._poller.poll():
                    if descriptor == woken:
                        os.read(woken, 4096)
                        self._reap()
                    elif descriptor != self._supervisor.fileno():
                        self._signals.attend(descriptor, events)
                    elif not self._take_orders():
                        return
        except ConnectionError:
            return
        finally:
            self._end_all()

    def _report(self, **fields: Any) -> None:
        self._supervisor.sendall(msgpack.packb(fields))

    def _take_orders(self) -> bool:
        data, descriptors, _, _ = socket.recv_fds(self._supervisor, 65_536, 16)
        self._descriptors.extend(descriptors)
        self._orders.feed(data)
        for order in self._orders:
            if order["do"] == "spawn":
                self._spawn(order)
            elif process := self._workers.get(order["id"]):
                _kill(process)
        return bool(data)

    def _spawn(self, order: dict[str, Any]) -> None:
        output = self._descriptors.popleft()
        ours = theirs = None
        try:
            rules = policy.Policy(**order["policy"]) if order["policy"] else None
            if rules:
                policy.filter_for(rules)
            if signals.brokered_filter(rules):
                ours, theirs = socket.socketpair()
            arguments = (os.getpid(), output, theirs and theirs.fileno(), order["endpoint"], order["data_dir"], rules)
            process = self._context.Process(target=runtime.become_worker, args=arguments)
            process.start()
        except OSError as error:
            self._report(event="failed", id=order["id"], error=str(error))
            if ours:
                ours.close()
        else:
            self._workers[order["id"]] = process
            self._report(event="started", id=order["id"], pid=process.pid)
            if ours:
                self._signals.expect(ours, process.pid)
        finally:
            os.close(output)
            if theirs:
                theirs.close()

    def _reap(self) -> None:
        for worker, process in list(self._workers.items()):
            if (code := process.exitcode) is not None:
                _kill(process)
                del self._workers[worker]
                process.close()
                self._report(event="exited", id=worker, code=code)
        if sys.platform == "linux":
            self._reap_orphans()

    def _reap_orphans(self) -> None:
        workers = {process.pid for process in self._workers.values()}
        with suppress(ChildProcessError):
            # Look without reaping: a worker's status belongs to its Process.
            while (
                child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            ) and child.si_pid not in workers:
                os.waitpid(child.si_pid, 0)

    def _end_all(self) -> None:
        for process in self._workers.values():
            _kill(process)
        for process in self._workers.values():
            process.join()
        shutil.rmtree(self._folder, ignore_errors=True)


def _kill(process: Any) -> None:
    # The process first: just after the fork it has no group of its own yet.
    process.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
