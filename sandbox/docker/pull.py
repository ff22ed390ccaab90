"""Pulling a missing image, with progress."""

import asyncio
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from docker.errors import StreamParseError

from pepe.protocol.text import one_line
from pepe.sandbox.command import Notify, SandboxError
from pepe.sandbox.docker.engine import Engine

_NOTICE_SECONDS = 3
_SILENCE_SECONDS = 300
_LAYER_STARTED = ("Pulling fs layer", "Already exists")
_LAYER_DONE = ("Pull complete", "Already exists")


class Progress:
    """Sums up the engine's messages, which are about one layer each."""

    def __init__(self) -> None:
        self._layers: dict[str, bool] = {}
        self._bytes: dict[str, int] = {}

    def add(self, message: Mapping[str, Any]) -> None:
        layer, status = message.get("id", ""), message.get("status")
        if status in (*_LAYER_STARTED, *_LAYER_DONE):
            self._layers[layer] = status in _LAYER_DONE
        elif status == "Downloading":
            self._bytes[layer] = (message.get("progressDetail") or {}).get("current", 0)

    def __bool__(self) -> bool:
        return bool(self._layers)

    def __str__(self) -> str:
        done = sum(self._layers.values())
        return f"{done} of {len(self._layers)} layers, {sum(self._bytes.values()) / 1e6:.0f} MB so far"


async def pull(engine: Engine, image: str, notify: Notify) -> None:
    notify(f"Pulling the sandbox image {image}. This happens once.")
    remedy = f"Get it with `docker pull {image}` or `docker load`, or choose another: `pepe sandbox set --image NAME`."
    loop = asyncio.get_running_loop()
    messages: asyncio.Queue[Mapping[str, Any] | Exception | None] = asyncio.Queue()
    abandoned = threading.Event()

    def fetch() -> None:
        failure: Exception | None = None
        try:
            with engine.doing(f"pull {image}", remedy), engine.client() as client, ExitStack() as responses:
                # docker-py keeps the response to itself, and the engine only stops once that is closed.
                client.hooks["response"].append(lambda response, **options: responses.enter_context(response))
                for message in client.pull(image, stream=True, decode=True):
                    if abandoned.is_set():
                        return
                    if reason := message.get("error"):  # once the stream has begun, a failure is a message in it
                        raise SandboxError(f"Docker could not pull {image}: {one_line(reason, 400)}. {remedy}")
                    loop.call_soon_threadsafe(messages.put_nowait, message)
        except StreamParseError:
            failure = SandboxError(f"The pull of {image} was cut short. {remedy}")
        except Exception as error:
            failure = error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(messages.put_nowait, failure)

    async def next_message() -> Mapping[str, Any] | Exception | None:
        async with asyncio.timeout(_SILENCE_SECONDS):
            return await messages.get()

    # The call cannot be interrupted, and a thread of the loop's executor would hold up the exit after Ctrl-C.
    threading.Thread(target=fetch, name="pepe-pull", daemon=True).start()
    progress, next_notice = Progress(), 0.0
    try:
        while (message := await next_message()) is not None:
            if isinstance(message, Exception):
                raise message
            progress.add(message)
            if progress and time.monotonic() >= next_notice:
                next_notice = time.monotonic() + _NOTICE_SECONDS
                notify(f"Pulling {image}: {progress}")
    except TimeoutError:
        raise SandboxError(f"The pull of {image} made no progress for {_SILENCE_SECONDS} s. {remedy}") from None
    finally:
        abandoned.set()
    notify(f"Pulled {image}.")
