"""A fresh home with a token, the model, and the installed `pepe serve` with its default limits."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from load import model

_PEPE = str(Path(sys.executable).with_name("pepe"))
_FILES = 4096


@dataclass(frozen=True)
class Stage:
    home: Path
    pid: int
    port: int
    token: str
    model_port: int
    log: Path

    def logged_errors(self) -> list[str]:
        """With whatever is no JSON, such as a traceback."""
        return [line for line in self.log.read_text().splitlines() if _is_error(line)]


def _is_error(line: str) -> bool:
    try:
        return json.loads(line)["level"].lower() in ("error", "critical")
    except ValueError:
        return True


@contextmanager
def staged(config: Mapping[str, Any], plugins: Mapping[str, str], env: Mapping[str, str]) -> Iterator[Stage]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_FILES, hard)), hard))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        home, log = folder / "home", folder / "server.log"
        (home / "plugins").mkdir(parents=True)
        for name, code in plugins.items():
            (home / "plugins" / f"{name}.py").write_text(code)
        _, model_port = stack.enter_context(_running([sys.executable, "-I", model.__file__], log))
        models = {"main": {"base_url": f"http://127.0.0.1:{model_port}/v1", "model": "light"}}
        (home / "config.json").write_text(json.dumps({"models": models, "default_model": "main", **config}))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PEPE_")}
        options: dict[str, Any] = {"env": {**inherited, "PEPE_HOME": str(home)}, "cwd": folder}
        token = subprocess.run([_PEPE, "token", "add"], capture_output=True, text=True, check=True, **options).stdout
        options["env"] |= env
        pid, port = stack.enter_context(_running([_PEPE, "serve", "--port", "0"], log, **options))
        yield Stage(home, pid, port, token.strip(), model_port, log)


@contextmanager
def _running(command: list[str], log: Path, **options: Any) -> Iterator[tuple[int, int]]:
    """The process's id, and the port that ends its first line."""
    with (
        log.open("a") as errors,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, **options
        ) as process,
    ):
        try:
            assert process.stdout
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"{' '.join(command)} did not start:\n{log.read_text()}")
            yield process.pid, int(line.rpartition(b":")[2])
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
