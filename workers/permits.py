"""From a worker's spec to the policy that the kernel enforces."""

import os
from typing import Any

from pepe.protocol import limits
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.folders import folder_of
from pepe.sandbox.confinement.system import FOR_PROGRAMS, FOR_SOCKETS
from pepe.workers import paths
from pepe.workers.spec import Spec


def policy_of(spec: Spec, obstacle: str | None) -> dict[str, Any] | None:
    """The fields of a Policy, or None for a worker that may run without one. Raises PluginFailure."""
    if obstacle:
        if spec.allow_unconfined:
            return None
        remedy = f"To run it anyway: pepe plugin install {spec.path} --allow-unconfined"
        if folder_of(spec.plugin):
            remedy = "A folder's plugin runs only confined"
        raise PluginFailure(Reason.UNCONFINED, f"it cannot be confined here: {obstacle}. {remedy}", at_fault=False)
    access = spec.access
    # Landlock goes by where a path leads, not by its name.
    read = [
        *map(str, paths.readable()),
        *map(os.path.realpath, filter(None, (spec.path, access.packages, access.workspace, *access.read))),
        *((*FOR_PROGRAMS, *paths.interpreter()) if access.processes else ()),
        *(FOR_SOCKETS if access.sockets else ()),
    ]
    for private in spec.private:
        real = f"{os.path.realpath(private)}/"
        if holder := next((path for path in read if real.startswith(f"{path.rstrip('/')}/")), None):
            detail = f"it could read {private}, which lies in {holder}; move that elsewhere"
            raise PluginFailure(Reason.UNCONFINED, detail, at_fault=False)
    return {
        "read": read,
        "write": [str(spec.data_dir), *([str(access.workspace)] if access.writes_workspace else [])],
        "memory_bytes": spec.limits.memory_mb * limits.MIB,
        "file_bytes": spec.limits.disk_mb * limits.MIB,
        "processes": access.processes,
        "sockets": access.sockets,
    }
