"""Running the installed `pepe` command."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from support import forking

EXECUTABLE = str(Path(sys.executable).with_name("pepe"))


def write_config(home, document):
    home.make(home.root)
    home.config.write_text(json.dumps(document))


def _read_at_start(environment):
    """The variables that come too late for an interpreter that is running."""
    return {name: value for name, value in environment.items() if re.match(r"PYTHON|LANG$|LC_|LD_", name)}


class Forks(ExitStack):
    """The handle on `forking.py`, which starts when it is first needed."""

    def __init__(self):
        super().__init__()
        self._environment = dict(os.environ)
        self._address = None
        self._starting = threading.Lock()

    def suits(self, environment):
        if os.environ.get("PEPE_TEST_NO_FORKS") or not hasattr(os, "pidfd_open"):
            return False
        return _read_at_start(environment) == _read_at_start(self._environment)

    def run(self, arguments, folder, environment, stdin):
        """Returns the exit status, the output and the errors."""
        with ThreadPoolExecutor(3) as threads, ExitStack() as ours:
            with ExitStack() as theirs:
                if stdin is None:
                    streams = [theirs.enter_context(open(os.devnull)).fileno()]
                else:
                    reading, writing = os.pipe()
                    theirs.callback(os.close, reading)
                    streams, fed = [reading], threads.submit(_feed, writing, stdin)
                outputs = []
                for reading, writing in (os.pipe(), os.pipe()):
                    theirs.callback(os.close, writing)
                    streams.append(writing)
                    outputs.append(threads.submit(_drain, reading))
                ordered = forking.order(self._started(), [EXECUTABLE, *arguments], str(folder), environment, streams)
                ours.enter_context(ordered)
            status = forking.status_of(ordered)
            if stdin is not None:
                fed.result()
            return status, *(output.result() for output in outputs)

    def path(self):
        """A PATH for scripts, on which `pepe` is a fork."""
        usual = f"{Path(EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"
        if not self.suits(os.environ):
            return usual
        script = Path(self._started()).with_name("pepe")
        command = shlex.join([sys.executable, "-IS", forking.__file__, "run", self._started(), EXECUTABLE])
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o700)
        return f"{script.parent}{os.pathsep}{usual}"

    def _started(self):
        with self._starting:
            self._address = self._address or self._start()
        return self._address

    def _start(self):
        # Not under pytest's folder, as a socket's path holds about 100 bytes.
        address = f"{self.enter_context(tempfile.TemporaryDirectory(prefix='forks-', dir='/tmp'))}/socket"
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            # Pipes, because a fork keeps what Python found out about its streams at the start.
            process = subprocess.Popen(
                [sys.executable, "-P", forking.__file__, "serve", str(listener.fileno())],
                env=self._environment,
                pass_fds=[listener.fileno()],
                start_new_session=True,
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            )
        self.callback(_stop, process)
        return address


def _stop(process):
    _, errors = process.communicate()
    assert process.returncode == 0, errors.decode()


def _feed(descriptor, text):
    with suppress(BrokenPipeError), open(descriptor, "w") as pipe:
        pipe.write(text)


def _drain(descriptor):
    with open(descriptor) as pipe:
        return pipe.read()


class Pepe:
    """A call is a fork, unless `forks` is None or it needs an interpreter of its own. `start` is never a fork."""

    def __init__(self, home, folder, forks=None):
        self.forks = forks
        self.home = home
        self.folder = folder
        self.launch_with = []
        self._started = []

    def __call__(self, *arguments, status=0, stdin=None, env=None):
        """Run to the end, and check the exit status."""
        environment = self._environment(env)
        if self.forks and not self.launch_with and self.forks.suits(environment):
            code, stdout, stderr = self.forks.run([*map(str, arguments)], self.folder, environment, stdin)
        else:
            process = self.start(*arguments, env=env, stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE)
            stdout, stderr = process.communicate(stdin)
            code = process.returncode
        assert code == status, f"exit {code}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def start(self, *arguments, env=None, **options):
        """Start in a session of its own, so that it has no terminal unless the test gives it one."""
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*self.launch_with, EXECUTABLE, *map(str, arguments)],
            cwd=self.folder,
            env=self._environment(env),
            text=True,
            start_new_session=True,
            **{**defaults, **options},
        )
        self._started.append(process)
        return process

    def _environment(self, changes):
        changes = {name: os.fspath(value) for name, value in (changes or {}).items()}
        return {**os.environ, "PEPE_HOME": str(self.home.root), **changes}

    def stop_all(self):
        for process in self._started:
            with process:
                process.kill()

    @property
    def config(self):
        return json.loads(self.home.config.read_text())

    def configure(self, document):
        write_config(self.home, document)
