"""The Docker engine: finding it, what it can do, and the calls made to it. Every call here blocks."""

import os
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import docker
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException, NotFound
from docker.utils.utils import kwargs_from_env
from urllib3.exceptions import HTTPError

from pepe.protocol.text import one_line
from pepe.sandbox.command import SandboxError
from pepe.sandbox.docker.stream import Stream

_GREETING_SECONDS = 5
_CALL_SECONDS = 30
# docker-py lets the errors of requests (all OSErrors) and of urllib3 through.
_FAILURES = (DockerException, OSError, HTTPError)
_LIMITS = {"memory": "MemoryLimit", "cpu": "CpuCfsQuota", "pids": "PidsLimit"}


class NoEngine(SandboxError):
    """No engine answered."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(f"{reason}. {remedy}, or choose another backend with `pepe sandbox set --backend`.")
        self.reason = reason
        self.remedy = remedy


@dataclass(frozen=True)
class Facts:
    """`rootless` means that root in a container is the user outside it. `remapped` is dockerd's userns-remap."""

    version: str
    cpus: int
    rootless: bool = False
    remapped: bool = False
    unenforced: tuple[str, ...] = ()

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> "Facts":
        options = {option.partition(",")[0] for option in info.get("SecurityOptions") or ()}
        desktop = sys.platform == "linux" and info.get("OperatingSystem") == "Docker Desktop"
        in_wsl = "microsoft" in str(info.get("KernelVersion")).lower()
        return cls(
            version=info.get("ServerVersion") or "unknown",
            cpus=info.get("NCPU") or 1,
            rootless="name=rootless" in options or (desktop and not in_wsl),
            remapped="name=userns" in options,
            unenforced=tuple(limit for limit, key in _LIMITS.items() if not info.get(key, True)),
        )

    @property
    def warning(self) -> str | None:
        if not self.unenforced:
            return None
        return f"The Docker engine cannot limit a command's {' or '.join(self.unenforced)}. Enable cgroups v2 for it."


class Engine:
    def __init__(self) -> None:
        """Connect as the docker command would: by DOCKER_HOST, else by the current context. Raises NoEngine."""
        self.address = "the configured address"
        try:
            self._endpoint = _endpoint()
            self.address = self._endpoint["base_url"].replace("http+unix://", "unix://")
            if self.address.startswith("ssh://"):
                reason = f"The Docker engine at {self.address} is on another machine, away from the working folder"
                raise NoEngine(reason, "Point DOCKER_HOST at a local engine")
            if path := self.socket_path:
                # docker-py leaves its socket open when it cannot connect.
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.settimeout(_GREETING_SECONDS)
                    probe.connect(str(path))
            self.api = docker.APIClient(timeout=_GREETING_SECONDS, **self._endpoint)
            self.api.timeout = _CALL_SECONDS
            self.facts = Facts.from_info(self.api.info())
        except (*_FAILURES, ValueError) as error:
            raise self._absent(error) from error

    @property
    def socket_path(self) -> Path | None:
        return Path("/", self.address.removeprefix("unix://")) if self.address.startswith("unix://") else None

    def client(self) -> docker.APIClient:
        """A second connection, for a call that may be abandoned."""
        return docker.APIClient(version=self.api.api_version, **self._endpoint)

    def close(self) -> None:
        self.api.close()

    @contextmanager
    def doing(self, what: str, remedy: str = "See `pepe sandbox show`.") -> Iterator[None]:
        """Translate docker-py's errors."""
        try:
            yield
        except APIError as error:
            reason = one_line(str(error.explanation or error), 400).rstrip(".")
            raise SandboxError(f"Docker could not {what}: {reason}. {remedy}") from error
        except _FAILURES as error:
            raise self._absent(error) from error

    def _absent(self, error: BaseException) -> NoEngine:
        while (cause := error.__cause__ or error.__context__) is not None:
            error = cause
        if isinstance(error, PermissionError):
            return NoEngine(f"This user may not use the Docker engine at {self.address}", "Join the docker group")
        reason = one_line(getattr(error, "strerror", None) or str(error))
        return NoEngine(f"No Docker engine answers at {self.address} ({reason})", "Start Docker or set DOCKER_HOST")

    def has_image(self, image: str) -> bool:
        with self.doing(f"look up the image {image}", "Choose one with `pepe sandbox set --image NAME`."):
            try:
                self.api.inspect_image(image)  # type: ignore[no-untyped-call]
            except NotFound:
                return False
        return True

    def has_network(self, name: str) -> bool:
        with self.doing("list its networks"):
            return any(name in (network["Name"], network["Id"]) for network in self.api.networks())

    def create(self, name: str, config: Mapping[str, Any]) -> None:
        self.api.create_container_from_config(config, name)  # type: ignore[no-untyped-call]

    def attach_stdin(self, container: str) -> Stream:
        return Stream(self.api.attach_socket(container, {"stdin": 1, "stream": 1}))

    def execute(self, container: str, argv: list[str], user: str) -> Stream:
        created = self.api.exec_create(container, argv, stdin=True, user=user)
        return Stream(self.api.exec_start(created["Id"], socket=True))

    def labelled(self, label: str, value: str) -> dict[str, dict[str, str]]:
        """The labels of the containers that have this one, in any state, by the container's name."""
        with self.doing("list its containers"):
            found = self.api.containers(all=True, filters={"label": f"{label}={value}"})
        return {item["Names"][0].lstrip("/"): item["Labels"] for item in found if item["Names"]}

    def remove(self, container: str) -> None:
        """Return once it is gone, with every process in it."""
        with self.doing(f"remove the container {container}"), suppress(NotFound):
            try:
                self.api.remove_container(container, force=True, v=True)
            except APIError as error:
                if error.status_code != HTTPStatus.CONFLICT:
                    raise
                self.api.wait(container, timeout=_CALL_SECONDS, condition="removed")  # the engine is at it already


def _endpoint() -> dict[str, Any]:
    found: dict[str, Any] = dict(kwargs_from_env())
    if "base_url" in found:
        return found
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    context = ContextAPI.get_context(name)
    # docker-py would quietly take the default engine instead.
    if context is None or not context.Host:
        raise NoEngine(f"There is no Docker context {name!r}", "Pick one with `docker context use`")
    return {"base_url": context.Host, "tls": context.TLSConfig or False, **found}
