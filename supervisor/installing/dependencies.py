"""A plugin's own libraries. Only wheels are taken, since building anything else runs a stranger's code."""

import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.installing import programs

_INTERPRETER = f"{sys.implementation.cache_tag}-"
# uv reads none of pip's settings, and an operator with a mirror has often set only those.
_FROM_PIP = {"PIP_INDEX_URL": "UV_INDEX_URL", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL", "PIP_CERT": "SSL_CERT_FILE"}


def new_environment() -> str:
    return _INTERPRETER + os.urandom(6).hex()


def fits_interpreter(environment: str) -> bool:
    return environment.startswith(_INTERPRETER)


def check_python(plugin: str, wanted: str | None) -> None:
    if not wanted:
        return
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        fits = SpecifierSet(wanted).contains(platform.python_version().rstrip("+"), prereleases=True)
    except InvalidSpecifier:
        raise UsageError(f"The requires-python of {plugin} is not valid. Write one such as '>=3.11'.") from None
    if not fits:
        raise UsageError(f"{plugin} needs Python {one_line(wanted)}, and Pepe runs on {platform.python_version()}.")


async def install_wheels(plugin: str, requirements: Sequence[str], target: Path) -> dict[str, str]:
    """Returns the version of each distribution. The caller erases `target` after a failure."""
    from uv import find_uv_bin

    options = ["--only-binary=:all:", "--no-sources", "--no-python-downloads", "--no-progress", "--color=never"]
    # A worker cannot write bytecode there. Copies, since a link into uv's cache would not be readable to it.
    options += ["--compile-bytecode", "--link-mode=copy", f"--python={sys.executable}", f"--target={target}"]
    ended = await programs.run([find_uv_bin(), "pip", "install", *options, "--", *requirements], _environment())
    if not ended.ok:
        what = f"{plugin} was not installed, because uv could not install its dependencies from wheels"
        raise PepeError(f"{what}:\n{ended.complaint}")
    return _versions(target)


def _environment() -> dict[str, str]:
    env = {ours: os.environ[pips] for pips, ours in _FROM_PIP.items() if os.environ.get(pips)}
    return {**env, **os.environ}


def _versions(target: Path) -> dict[str, str]:
    found = (path.stem.partition("-") for path in sorted(target.glob("*.dist-info")))
    return {one_line(name).lower().replace("_", "-"): one_line(version) for name, _, version in found}
