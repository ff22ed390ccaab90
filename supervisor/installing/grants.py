"""Adding, subtracting and comparing Grants. Nothing here reads or writes."""

from typing import Any

from pepe.supervisor.config.schema import Grants, SecretGrant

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
        earlier = secrets[name].hosts if _same_place(secrets.get(name), secret) else []
        secrets[name] = secret.model_copy(update={"hosts": list(dict.fromkeys([*earlier, *secret.hosts]))})
    values = {key: list(dict.fromkeys([*getattr(held, key), *getattr(more, key)])) for key in LISTS}
    values |= {key: getattr(more, key) or getattr(held, key) for key in (*SWITCHES, *LIMITS)}
    workspace = max(held.workspace, more.workspace, key=_WORKSPACE.index)
    return held.model_copy(update={**values, "secrets": secrets, "workspace": workspace})


def without(held: Grants, less: Grants) -> Grants:
    """A host takes its private and plain-http permissions with it, and workspace write falls back to read.

    A secret goes by its name, and a limit whatever its value.
    """
    values: dict[str, Any] = {}
    for key in LISTS:
        gone = {*getattr(less, key), *(less.hosts if key != "read_paths" else ())}
        values[key] = [item for item in getattr(held, key) if item not in gone]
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
        name: secret
        for name, secret in asks.secrets.items()
        if not (_same_place(held.secrets.get(name), secret) and {*secret.hosts} <= {*held.secrets[name].hosts})
    }
    if _WORKSPACE.index(asks.workspace) > _WORKSPACE.index(held.workspace):
        values["workspace"] = asks.workspace
    return Grants(**values)


def common(one: Grants, other: Grants) -> Grants:
    """What both give."""
    values: dict[str, Any] = {key: [x for x in getattr(one, key) if x in getattr(other, key)] for key in LISTS}
    values |= {key: getattr(one, key) and getattr(other, key) for key in SWITCHES}
    values |= {key: min(getattr(one, key) or 0, getattr(other, key) or 0) or None for key in LIMITS}
    values["secrets"] = {
        name: secret.model_copy(update={"hosts": [host for host in secret.hosts if host in other.secrets[name].hosts]})
        for name, secret in one.secrets.items()
        if _same_place(other.secrets.get(name), secret)
    }
    return Grants(**values, workspace=min(one.workspace, other.workspace, key=_WORKSPACE.index))


def carried(held: Grants, asked: Grants, asks: Grants) -> Grants:
    """What stays of `held` when a version that `asked` gives way to one that `asks`. Never more than `held`."""
    # A limit that the operator chose is not the manifest's to take back.
    chosen = {key: None for key in LIMITS if getattr(held, key) != getattr(asked, key)}
    unwanted = beyond(asked, asks).model_copy(update=chosen)
    if unwanted.workspace:
        unwanted = unwanted.model_copy(update={"workspace": "read"})
    return widened(without(held, unwanted), common(held, asks).model_copy(update=chosen))


def _same_place(one: SecretGrant | None, other: SecretGrant) -> bool:
    return one is not None and (one.header, one.query) == (other.header, other.query)
