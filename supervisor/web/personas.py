"""Langfuse's answers, kept on disk so that one-shot runs share them."""

import asyncio
import hashlib
import json
import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from pepe.protocol.errors import PepeError
from pepe.supervisor.config.file import replace_file
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.web.errors import WebError

# A failure is kept too, or every turn would wait for a server that is down.
KEPT_SECONDS = {"prompt": 300, "failure": 30}


class Personas:
    def __init__(self, home: Home, secrets: Secrets) -> None:
        self._home = home
        self._secrets = secrets
        self._fetching: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, name: str, most_bytes: int) -> str:
        """Raises WebError."""
        from pepe.supervisor.web.langfuse import Account, fetch_prompt

        account = Account.from_environment(os.environ)
        self._secrets.learn(account.secret_key)
        path = self._home.cache / f"langfuse-{hashlib.sha256(ascii((account, name)).encode()).hexdigest()[:32]}.json"
        async with self._fetching[path]:
            if (answer := await asyncio.to_thread(_fresh, path)) is None:
                try:
                    answer = "prompt", await fetch_prompt(account, name, most_bytes)
                except WebError as error:
                    answer = "failure", str(error)
                await asyncio.to_thread(self._keep, path, answer)
        if answer[0] == "failure":
            raise WebError(answer[1])
        return answer[1]

    def _keep(self, path: Path, answer: tuple[str, str]) -> None:
        with suppress(OSError, PepeError):
            self._home.make(path.parent)
            replace_file(path, json.dumps(answer).encode())


def _fresh(path: Path) -> tuple[str, str] | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        kind, text = json.loads(path.read_bytes())
        if abs(time.time() - path.stat().st_mtime) < KEPT_SECONDS[kind]:
            return kind, str(text)
    return None
