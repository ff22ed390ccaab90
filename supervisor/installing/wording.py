"""Grants in plain words, and as the flags that give them."""

import shlex
from collections.abc import Iterator

from pepe.protocol.text import one_line
from pepe.supervisor.config.plugin_schema import Grants, McpEntry, SecretGrant
from pepe.supervisor.installing.grants import LIMITS, LISTS, SWITCHES

# The gravest come last, next to the question.
_WORDS = {
    "memory_mb": "use {} MiB of memory in each worker",
    "disk_mb": "keep {} MiB on disk",
    "timeout_ms": "take {} ms over a call",
    "startup_ms": "take {} ms to start",
    "max_workers": "run {} workers at once",
    "keep_warm": "keep a worker running while idle",
    "hosts": "send web requests to {}",
    "private_hosts": "reach {} at a private address",
    "plain_http_hosts": "send its secrets to {} over plain http",
    "read_paths": "read the folder {}",
    "secrets": "use the secret {}",
    "model": "call the agent's model, at your cost",
    "workspace": "{}",
    "exec": "start programs, under the same confinement",
    "sockets": "open its own connections to the whole network, this machine included, and see its secrets' values",
}
_WORKSPACE = {
    "read": "read the calling agent's folder, memory included",
    "write": "read and write the calling agent's folder: it can rewrite this agent's instructions",
}
_SERVER_WORKSPACE = {
    "read": "read the calling agent's folder",
    "write": "rewrite the calling agent's folder and instructions",
}
UNCONFINED = "run with your rights where the kernel cannot confine it"


def in_words(grants: Grants) -> list[str]:
    """One line for each grant, to follow "It may"."""
    details = {
        "secrets": [_secret(name, secret) for name, secret in grants.secrets.items()],
        "workspace": [_WORKSPACE[grants.workspace]] if grants.workspace else [],
        **{key: [one_line(item) for item in getattr(grants, key)] for key in LISTS},
        **{key: [str(getattr(grants, key))] if getattr(grants, key) else [] for key in (*SWITCHES, *LIMITS)},
    }
    return [words.format(detail) for key, words in _WORDS.items() for detail in details[key]]


def one_by_one(grants: Grants) -> list[Grants]:
    """A part for each line of `in_words`."""
    parts: list[dict[str, object]] = []
    for key in _WORDS:
        if isinstance(value := getattr(grants, key), dict):
            parts += [{key: {name: secret}} for name, secret in value.items()]
        elif isinstance(value, list):
            parts += [{key: [item]} for item in value]
        elif value:
            parts.append({key: value})
    return [Grants.model_validate(part) for part in parts]


def as_flags(grants: Grants) -> str:
    """The options of `pepe plugin grant` that give these, quoted for a shell."""
    words: list[str] = []
    for key in _WORDS:
        value, flag = getattr(grants, key), f"--{key.replace('_', '-')}"
        if isinstance(value, list | dict):
            words += [word for item in value for word in (flag.removesuffix("s"), one_line(item))]
        elif value:
            words += [flag] if value is True else [flag, str(value)]
    return shlex.join(words)


def server_abilities(entry: McpEntry) -> Iterator[str]:
    grants = entry.grants
    if entry.url:
        yield "receive its tools' arguments" + (f" and the headers {', '.join(entry.headers)}" if entry.headers else "")
    else:
        yield "read the system's programs and Pepe's libraries, and write in a folder of its own"
    yield from (f"read {path}" for path in (*(entry.program_paths or ()), *grants.read_paths))
    possible = (
        (grants.workspace, _SERVER_WORKSPACE.get(grants.workspace or "", "")),
        (entry.env, f"see the variables {', '.join(entry.env)}"),
        (grants.sockets, "reach the whole network, this machine included"),
        (grants.exec, "start programs, under the same confinement"),
        (entry.trusted_output, "give the model text that does not taint a run"),
        (entry.allow_unconfined, "run with your rights, where the kernel cannot confine it"),
    )
    yield from (text for applies, text in possible if applies)


def quoted(text: str) -> str:
    """Another program's lines, behind a bar so that none can pass for ours."""
    return "\n".join(f"  | {line}" for line in text.strip().splitlines())


def _secret(name: str, secret: SecretGrant) -> str:
    if not (secret.header or secret.query):
        return name
    place = f"header {secret.header}" if secret.header else f"parameter {secret.query}"
    return f"{name} in the {place} of requests to {', '.join(secret.hosts) or 'any of its hosts'}"
