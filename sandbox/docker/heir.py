"""Removes the containers of a supervisor that was killed.

A running container ends by itself then, but not one that is paused, or was created and not yet started.
"""

import subprocess
import sys
import time
from contextlib import closing, suppress

from pepe.sandbox.command import SandboxError
from pepe.sandbox.docker.engine import Engine

OWNER_LABEL = "pepe.owner"

# Only a shell waits. Python is started if the pipe closes without a line.
_WAIT = 'read -r line || exec "$@"'
_CREATE_SECONDS = 1


class Heir:
    def __init__(self, owner: str) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WAIT, "sh", sys.executable, "-m", __name__, owner],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def dismiss(self) -> None:
        self._process.communicate(b"\n")


def main(owner: str) -> None:
    with suppress(SandboxError), closing(Engine()) as engine:
        # The engine may still be carrying out the supervisor's last request, so look twice.
        for pause in (0, _CREATE_SECONDS):
            time.sleep(pause)
            for name in engine.labelled(OWNER_LABEL, owner):
                engine.remove(name)


if __name__ == "__main__":
    main(sys.argv[1])
