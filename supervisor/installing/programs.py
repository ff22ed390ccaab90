"""Running git and uv: with a deadline, without a terminal, and with nothing left running."""

import asyncio
import os
import re
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pepe.protocol.errors import PepeError
from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.installing.wording import quoted

_SECONDS = 1800
_COMPLAINT_BYTES = 2000


@dataclass(frozen=True)
class Ended:
    """`complaint` is the end of its stderr, quoted and without the credentials of any URL."""

    ok: bool
    complaint: str


async def run(
    argv: Sequence[str | Path],
    env: Mapping[str, str],
    *,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> Ended:
    with tempfile.TemporaryFile() as stderr:
        nothing = asyncio.subprocess.DEVNULL
        # From the root, where no project's configuration is found.
        process = await asyncio.create_subprocess_exec(
            *argv,
            env=env,
            cwd="/",
            stdin=stdin or nothing,
            stdout=stdout or nothing,
            stderr=stderr,
            start_new_session=True,
        )
        try:
            async with asyncio.timeout(_SECONDS):
                await process.wait()
        except TimeoutError:
            raise PepeError(f"The download did not finish in {_SECONDS // 60} minutes. Try again.") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await to_the_end(process.wait())
        stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 32 * _COMPLAINT_BYTES))
        said = re.sub(r"(?<=://)[^/\s]*@|\?[^\s'\"]+", "", stderr.read().decode(errors="replace"))
    return Ended(process.returncode == 0, quoted(said[-_COMPLAINT_BYTES:]))
