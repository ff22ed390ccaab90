"""The options that name grants, and the Grants that they add up to."""

import os
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from pepe.protocol.errors import UsageError, suggest
from pepe.supervisor.config.plugin_schema import Grants, SecretGrant
from pepe.supervisor.installing.grants import LIMITS, SWITCHES


class Access(StrEnum):
    READ = "read"
    WRITE = "write"


def _many(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


def _limit(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="N", help=text)


Hosts = Annotated[list[str] | None, _many("--host", "HOST", "Web requests to this host.")]
PrivateHosts = Annotated[list[str] | None, _many("--private-host", "HOST", "The same, at a private address too.")]
PlainHttpHosts = Annotated[list[str] | None, _many("--plain-http-host", "HOST", "Secrets to this host without https.")]
SecretNames = Annotated[list[str] | None, _many("--secret", "NAME", "This secret, as the manifest declares it.")]
ReadPaths = Annotated[list[str] | None, _many("--read-path", "PATH", "Reading this folder.")]
Workspace = Annotated[Access | None, typer.Option("--workspace", help="The calling agent's folder.")]
Model = Annotated[bool, typer.Option("--model", help="Calls to the agent's model.")]
Sockets = Annotated[bool, typer.Option("--sockets", help="The whole network, this machine included.")]
Exec = Annotated[bool, typer.Option("--exec", help="Starting programs, under the same confinement.")]
MemoryMb = Annotated[int | None, _limit("--memory-mb", "Memory for each worker.")]
DiskMb = Annotated[int | None, _limit("--disk-mb", "Room for its data.")]
TimeoutMs = Annotated[int | None, _limit("--timeout-ms", "Time for a call.")]
StartupMs = Annotated[int | None, _limit("--startup-ms", "Time to start.")]
MaxWorkers = Annotated[int | None, _limit("--max-workers", "Workers at once, in each project.")]
KeepWarm = Annotated[bool, typer.Option("--keep-warm", help="A worker that stays while idle.")]
AllowUnconfined = Annotated[
    bool, typer.Option("--allow-unconfined", help="Running with your rights, where the kernel cannot confine it.")
]

# Any valid value will do: a limit is revoked whatever its value.
_SOME_LIMIT = 128


def to_grant(options: Mapping[str, Any], declared: Mapping[str, SecretGrant]) -> Grants:
    """From a command's parameters, each named as its field of Grants. A private host is a host too."""
    values = _values(options)
    values["hosts"] = list(dict.fromkeys([*values["hosts"], *values["private_hosts"]]))
    for name in options.get("secrets") or ():
        if name not in declared:
            raise UsageError(f"The manifest declares no secret {name!r}.{suggest(name, declared)}")
        values["secrets"][name] = declared[name]
    return _checked(values)


def to_revoke(options: Mapping[str, Any]) -> Grants:
    """The same, for `grants.without`. Here a limit's parameter may be a plain switch."""
    values = _values(options)
    values.update({key: _SOME_LIMIT if options.get(key) else None for key in LIMITS})
    values["secrets"] = {name: SecretGrant() for name in options.get("secrets") or ()}
    values["read_paths"] += options.get("read_paths") or ()  # as it may have been written by hand
    return _checked(values)


def _values(options: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {
        key: [*(options.get(key) or ())] for key in ("hosts", "private_hosts", "plain_http_hosts")
    }
    values["read_paths"] = [
        path and os.path.abspath(os.path.expanduser(path)) for path in options.get("read_paths") or ()
    ]
    values["workspace"] = Access(options["workspace"]).value if options.get("workspace") else None
    return {**values, "secrets": {}, **{key: options.get(key) for key in (*SWITCHES, *LIMITS)}}


def _checked(values: dict[str, Any]) -> Grants:
    try:
        return Grants.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        flag = (key.removesuffix("s") if isinstance(values[key], list | dict) else key).replace("_", "-")
        fix = problem["msg"].removeprefix("Value error, ")
        raise UsageError(f"--{flag} cannot be {problem['input']!r}: {fix[0].lower()}{fix[1:]}.") from None
