"""What a container is made from: its user, its mounts and its limits."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pepe.protocol.limits import MIB
from pepe.sandbox.command import Place, SandboxError, Settings
from pepe.sandbox.docker.engine import Facts

_NOBODY = 65534
# It ends, and with it the container, when the supervisor's connection does.
_LIFELINE = ["/bin/sh", "-c", "read -r line"]


@dataclass(frozen=True)
class Spec:
    """A container serves only commands whose spec has its `digest`."""

    place: Place
    settings: Settings
    digest: str

    @classmethod
    def of(cls, place: Place, settings: Settings) -> "Spec":
        try:
            # A mount keeps showing a folder that was deleted, also when a new one has taken its name.
            inodes = [folder.stat().st_ino for folder in place.readable]
        except OSError as error:
            raise SandboxError(f"Cannot use {error.filename}: {error.strerror}. Run from another folder.") from error
        return cls(place, settings, hashlib.sha256(ascii((place, settings, inodes)).encode()).hexdigest()[:16])

    @property
    def key(self) -> tuple[str, Path]:
        return self.place.agent_id, self.place.cwd

    def source_of(self, folder: Path) -> str:
        """The folder as the engine sees it. The longest match in `host_paths` wins."""
        host_paths = {Path(ours): Path(theirs) for ours, theirs in self.settings.host_paths.items()}
        for parent in (folder, *folder.parents):
            if parent in host_paths:
                return str(host_paths[parent] / folder.relative_to(parent))
        return str(folder)

    def config(self, facts: Facts, labels: Mapping[str, str]) -> dict[str, Any]:
        """The body of the engine's create call. No variable is in it, so `docker inspect` shows no secret."""
        # Init and the lifeline run as another user than the commands, which thus cannot stop or enter them.
        bystander = _NOBODY - (os.geteuid() == _NOBODY)
        return {
            "Image": self.settings.image,
            "Entrypoint": _LIFELINE,
            "Cmd": [],
            "User": f"{bystander}:{bystander}",
            "WorkingDir": "/",
            "Labels": {**labels, "pepe.agent": self.place.agent_id, "pepe.settings": self.digest},
            "AttachStdin": True,
            "OpenStdin": True,
            "StdinOnce": True,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {**self._isolation(facts), **self._storage(), **self._limits(facts)},
        }

    def _isolation(self, facts: Facts) -> dict[str, Any]:
        network = self.settings.network
        return {
            "Init": True,
            "AutoRemove": True,
            "LogConfig": {"Type": "none"},
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "IpcMode": "private",
            "NetworkMode": network if isinstance(network, str) else "bridge" if network else "none",
            "UsernsMode": "host" if facts.remapped else "",
            "GroupAdd": [] if facts.rootless else [str(group) for group in os.getgroups()],
        }

    def _storage(self) -> dict[str, Any]:
        folders = self.place.folders
        scratch = {"/tmp": self.settings.memory_mb // 2, "/.pepe": 16}
        return {
            "ReadonlyRootfs": True,
            # Unlike a bind, a mount fails on a missing source and does not create it.
            "Mounts": [
                {"Type": "bind", "Source": self.source_of(path), "Target": str(path), "ReadOnly": path not in folders}
                for path in self.place.readable
            ],
            "Tmpfs": {
                path: f"rw,exec,nosuid,nodev,mode=1777,size={size}m"
                for path, size in scratch.items()
                if Path(path) not in folders
            },
        }

    def _limits(self, facts: Facts) -> dict[str, Any]:
        memory = self.settings.memory_mb * MIB
        limits: dict[str, Any] = {"Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}]}
        if "memory" not in facts.unenforced:
            limits |= {"Memory": memory, "MemorySwap": memory}
        if "cpu" not in facts.unenforced:  # the engine refuses more than it has
            limits["NanoCpus"] = round(min(self.settings.cpus, facts.cpus) * 1e9)
        if "pids" not in facts.unenforced:
            limits["PidsLimit"] = self.settings.pids
        return limits


def user_for(facts: Facts) -> str:
    """The user in a container whose files belong to us outside it."""
    return "0:0" if facts.rootless else f"{os.geteuid()}:{os.getegid()}"
