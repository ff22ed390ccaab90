"""Inside a worker: loads a plugin, stands in for its module, and fails in the way that a call of kind `fault` names."""

import faulthandler
import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pepe.workers.importing import import_plugin
from pepe.workers.plugin import Plugin


def _load(plugin: str, path: str) -> Callable[[str], Any]:
    """Returns the `__getattr__` that makes this module look like the plugin's."""
    module = import_plugin(plugin, Path(path))
    setattr(Plugin, "call", _fail)  # noqa: B010
    return lambda attribute: getattr(module, attribute)


def _fail(plugin: Plugin, kind: str, fault: str, arguments: list[str], ctx: Any) -> Any:
    if fault == "crash":
        faulthandler.disable()
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault != "malformed":
        threading.Event().wait()
    # No contract takes a dict. Where the answer is not read, only one that cannot be sent is wrong.
    return object() if arguments[0] in ("event", "index") else {"injected": True}
