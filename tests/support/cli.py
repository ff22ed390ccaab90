"""Running the installed `pepe` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

EXECUTABLE = str(Path(sys.executable).with_name("pepe"))


def write_config(home, document):
    home.make(home.root)
    home.config.write_text(json.dumps(document))


class Pepe:
    def __init__(self, home, folder):
        self.home = home
        self.folder = folder
        self.launch_with = []
        self._started = []

    def __call__(self, *arguments, status=0, stdin=None, env=None):
        """Run to the end, and check the exit status."""
        process = self.start(*arguments, env=env, stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE)
        stdout, stderr = process.communicate(stdin)
        assert process.returncode == status, f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def start(self, *arguments, env=None, **options):
        """Start in a session of its own, so that it has no terminal unless the test gives it one."""
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*self.launch_with, EXECUTABLE, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "PEPE_HOME": str(self.home.root), **(env or {})},
            text=True,
            start_new_session=True,
            **{**defaults, **options},
        )
        self._started.append(process)
        return process

    def stop_all(self):
        for process in self._started:
            with process:
                process.kill()

    @property
    def config(self):
        return json.loads(self.home.config.read_text())

    def configure(self, document):
        write_config(self.home, document)
