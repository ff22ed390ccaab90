"""Runs `pepe` commands as forks of a process that has imported the code already, which is most of a command's cost.

Each is still a process of its own, with its own arguments, environment, folder, streams, session and exit status.
As a script, `forking.py serve` is the process that forks, and `forking.py run SOCKET ARGUMENTS…` stands for `pepe`.
"""

import marshal
import os
import socket
import sys

# What nearly every command imports only once it runs.
LATE = (
    "encodings.idna",
    "httpx",
    "importlib.metadata",
    "pepe.supervisor.core",
    "pepe.supervisor.models.transport",
    "pepe.workers.pool",
    "pydantic.type_adapter",
)


def order(address, arguments, folder, environment, streams):
    """Start a command. Closing the connection that this returns kills it."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    socket.send_fds(connection, [b"."], streams)
    with open("/proc/self/status") as status:  # os.umask cannot read it without changing it for other threads
        mask = int(status.read().partition("Umask:")[2].split()[0], 8)
    connection.sendall(marshal.dumps((arguments, folder, environment, mask)))
    return connection


def status_of(connection):
    """Wait for the end. Negative for a signal, as in `subprocess`."""
    return int(connection.recv(16))


def _preload():
    import gc
    import importlib

    gc.disable()
    # As `main` does before it imports.
    sys.modules["httpx._main"] = None
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    from pepe.cli.main import build
    from pepe.supervisor.config.schema import Document

    build()
    Document.model_rebuild()
    for name in LATE:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()


def _serve(listener):
    """Returns only in a fork, with the connection that asked for it. Ends with its standard input."""
    import select
    import signal

    running = {}
    while True:
        callers = {connection: pid for pid, connection in running.values()}
        waiting = select.poll()
        for descriptor in (0, listener, *running):
            waiting.register(descriptor, select.POLLIN)
        for connection in callers:
            waiting.register(connection, select.POLLHUP)
        ready = dict(waiting.poll())
        for connection, pid in callers.items():
            if 0 in ready or connection.fileno() in ready:
                os.kill(pid, signal.SIGKILL)
        if 0 in ready:
            os._exit(0)
        for ended in ready.keys() & running.keys():
            _report(*running.pop(ended))
            os.close(ended)
        if listener.fileno() in ready:
            connection, _ = listener.accept()
            if pid := os.fork():
                running[os.pidfd_open(pid)] = pid, connection
                continue
            for ended, (_, other) in running.items():
                os.close(ended)
                other.close()
            return connection


def _report(pid, connection):
    from contextlib import suppress

    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with connection, suppress(OSError):
        connection.sendall(b"%d" % status)


def _become(connection):
    import time

    os.setsid()
    with connection, connection.makefile("rb") as request:
        streams = socket.recv_fds(connection, 1, 3)[1]
        sys.argv[:], folder, environment, mask = marshal.load(request)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.umask(mask)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()


def _run():
    """Ends as the interpreter does, short of freeing the modules, which would copy every page of the parent."""
    import atexit
    import threading

    from pepe.cli.main import main

    try:
        status = main()
    except SystemExit as ending:
        if not isinstance(status := ending.code, int | None):
            raise
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status or 0)


if __name__ == "__main__":
    if sys.argv[1] == "run":
        sys.exit(status_of(order(sys.argv[2], sys.argv[3:], os.getcwd(), dict(os.environ), [0, 1, 2])))
    _preload()
    with socket.socket(fileno=int(sys.argv[2])) as listener:
        caller = _serve(listener)
    _become(caller)
    _run()
