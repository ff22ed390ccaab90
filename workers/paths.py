"""The folders that a worker's Python needs, which are all that it can read besides its plugin."""

import importlib.util
import sys
import sysconfig
from functools import cache
from pathlib import Path

_OURS = Path(__file__).resolve().parent.parent
_LIBRARIES = ("zmq", "msgpack", "multiprocess", "dill", "pyseccomp", "pydantic")
_SYSTEM = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/nix/store",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/ca-trust/extracted",
    "/usr/share/ca-certificates",
    "/usr/share/zoneinfo",
    "/sys/devices/system/cpu",
    "/proc/cpuinfo",
)


@cache
def packages() -> tuple[str, ...]:
    """Where installed packages lie. Not `sys.path`, which can hold the user's own projects."""
    found = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    for name in _LIBRARIES:
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            found.append(str(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]))
    return tuple(dict.fromkeys(found))


@cache
def interpreter() -> tuple[str, ...]:
    """What it takes besides `readable` to start `sys.executable`."""
    return str(Path(sys.executable).resolve()), f"{sys.prefix}/pyvenv.cfg"


@cache
def readable() -> tuple[Path, ...]:
    python = (sysconfig.get_path("stdlib"), f"{sys.base_prefix}/lib", f"{sys.base_exec_prefix}/{sys.platlibdir}")
    ours = (str(_OURS / name) for name in ("protocol", "sandbox", "workers"))
    return tuple(dict.fromkeys(Path(path).resolve() for path in (*python, *packages(), *ours, *_SYSTEM)))
