"""Adding, subtracting and comparing Grants. Nothing here reads or writes."""

import re
from typing import Any

from pepe.supervisor.config.plugin_schema import Grants, SecretGrant

LISTS = ("hosts", "private_hosts", "plain_http_hosts", "read_paths")
SWITCHES = ("model", "sockets", "exec", "keep_warm")
LIMITS = ("memory_mb", "disk_mb", "timeout_ms", "startup_ms", "max_workers")
_WORKSPACE = (None, "read", "write")


def written(grants: Grants | None) -> dict[str, Any]:
    """As the config holds them: empty when nothing is granted."""
    return grants.model_dump(exclude_defaults=True) if grants else {}


def widened(held: Grants, more: Grants) -> Grants:
    """Both together. A limit in `more` replaces the one held, also when it is lower."""
    secrets = dict(held.secrets)
    for name, secret in more.secrets.items():
        secrets[name] = _either(secrets.get(name), secret)
    values = {key: list(dict.fromkeys([*getattr(held, key), *getattr(more, key)])) for key in LISTS}
    values |= {key: getattr(more, key) or getattr(held, key) for key in (*SWITCHES, *LIMITS)}
    workspace = max(held.workspace, more.workspace, key=_WORKSPACE.index)
    return held.model_copy(update={**values, "secrets": secrets, "workspace": workspace})


def without(held: Grants, less: Grants) -> Grants:
    """A host takes its ports and its private and plain-http permissions with it. Workspace write falls back to read.

    A secret goes by its name, and a limit whatever its value.
    """
    values: dict[str, Any] = {}
    for key in LISTS:
        gone = {*getattr(less, key), *(less.hosts if key != "read_paths" else ())}
        values[key] = [
            item for item in getattr(held, key) if item not in gone and (key == "read_paths" or _bare(item) not in gone)
        ]
    values |= {key: False for key in SWITCHES if getattr(less, key)}
    values |= {key: None for key in LIMITS if getattr(less, key)}
    values["secrets"] = {name: secret for name, secret in held.secrets.items() if name not in less.secrets}
    if less.workspace:
        ceiling = _WORKSPACE[_WORKSPACE.index(less.workspace) - 1]
        values["workspace"] = min(held.workspace, ceiling, key=_WORKSPACE.index)
    return held.model_copy(update=values)


def beyond(asks: Grants, held: Grants) -> Grants:
    """The part of `asks` that `held` does not cover."""
    values: dict[str, Any] = {key: [x for x in getattr(asks, key) if x not in getattr(held, key)] for key in LISTS}
    values |= {key: getattr(asks, key) and not getattr(held, key) for key in SWITCHES}
    values |= {key: getattr(asks, key) for key in LIMITS if (getattr(asks, key) or 0) > (getattr(held, key) or 0)}
    values["secrets"] = {
        name: secret for name, secret in asks.secrets.items() if _both(secret, held.secrets.get(name)) != secret
    }
    if _WORKSPACE.index(asks.workspace) > _WORKSPACE.index(held.workspace):
        values["workspace"] = asks.workspace
    return Grants(**values)


def common(one: Grants, other: Grants) -> Grants:
    """What both give."""
    values: dict[str, Any] = {key: [x for x in getattr(one, key) if x in getattr(other, key)] for key in LISTS}
    values |= {key: getattr(one, key) and getattr(other, key) for key in SWITCHES}
    values |= {key: min(getattr(one, key) or 0, getattr(other, key) or 0) or None for key in LIMITS}
    shared = {name: _both(secret, other.secrets.get(name)) for name, secret in one.secrets.items()}
    values["secrets"] = {name: secret for name, secret in shared.items() if secret}
    return Grants(**values, workspace=min(one.workspace, other.workspace, key=_WORKSPACE.index))


def carried(held: Grants, asked: Grants, asks: Grants) -> Grants:
    """What stays of `held` when a version that `asked` gives way to one that `asks`. Never more than `held`."""
    # A limit that the operator chose is not the manifest's to take back.
    chosen = {key: None for key in LIMITS if getattr(held, key) != getattr(asked, key)}
    unwanted = beyond(asked, asks).model_copy(update=chosen)
    if unwanted.workspace:
        unwanted = unwanted.model_copy(update={"workspace": "read"})
    return widened(without(held, unwanted), common(held, asks).model_copy(update=chosen))


def still_reaching(held: Grants, host: str) -> str | None:
    """A granted entry, such as a wildcard, that covers this host."""
    name = _bare(host)
    for entry in (*held.hosts, *held.private_hosts):
        covers = _bare(entry) == name or (entry.startswith("*.") and name.endswith(_bare(entry)[1:]))
        if covers and (entry == _bare(entry) or host == name or entry.endswith(host[len(name) :])):
            return entry
    return None


def _bare(host: str) -> str:
    return re.sub(r":\d+$", "", host)


def _either(held: SecretGrant | None, more: SecretGrant) -> SecretGrant:
    """A secret with no hosts goes to every host of the plugin. One that moves to another header starts afresh."""
    if held is None or (held.header, held.query) != (more.header, more.query):
        return more
    hosts = list(dict.fromkeys([*held.hosts, *more.hosts])) if held.hosts and more.hosts else []
    return more.model_copy(update={"hosts": hosts})


def _both(one: SecretGrant, other: SecretGrant | None) -> SecretGrant | None:
    if other is None or (one.header, one.query) != (other.header, other.query):
        return None
    if not other.hosts:
        return one
    hosts = [host for host in one.hosts or other.hosts if host in other.hosts]
    return one.model_copy(update={"hosts": hosts}) if hosts else None
