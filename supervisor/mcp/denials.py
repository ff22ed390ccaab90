"""Guessing, from what a failed server wrote, which grant it lacks."""

import re
from collections.abc import Collection

_REFUSED = re.compile("EPERM|not permitted", re.IGNORECASE)
_LOOKUP = re.compile("EAI_AGAIN|name resolution|dns error", re.IGNORECASE)
_SOCKET = re.compile(r"socket|\bconnect\b|\blisten\b", re.IGNORECASE)
_PROCESS = re.compile(r"subprocess|spawn|\bv?fork|child_process", re.IGNORECASE)
_FILE = re.compile(r"Permission denied(?:: |, \w+ )'(/[^'\n]{1,200})'|Errno 13|os error 13|EACCES", re.IGNORECASE)
_WRAPPED = re.compile(r"line \d+: /\S+: Permission denied|Cannot fork|: fork: ")
_MODULE = re.compile("No module named|Cannot find (module|package)")
_MEMORY = re.compile("MemoryError|out of memory|Cannot allocate memory", re.IGNORECASE)


def advice(said: str, granted: Collection[str]) -> str:
    """A sentence for each likely cause, with a space before it."""
    refused, found = bool(_REFUSED.search(said)), []
    network = "sockets" not in granted and (_LOOKUP.search(said) or (refused and _SOCKET.search(said)))
    processes = "exec" not in granted and refused and _PROCESS.search(said)
    if network:
        found.append("It seems to need the network, which `pepe mcp add` grants with --sockets.")
    if processes:
        found.append("It seems to start processes, which `pepe mcp add` grants with --exec.")
    if refused and not found and (lacking := [f"--{name}" for name in ("sockets", "exec") if name not in granted]):
        found.append(f"It was refused something that `pepe mcp add` may grant with {' or '.join(lacking)}.")
    if _WRAPPED.search(said):
        found.append("Its command seems to be a wrapper, such as a version manager's shim: name the real program.")
    if denied := _FILE.findall(said):
        path = next(filter(None, reversed(denied)), "a file")
        found.append(f"It was denied {path}: `pepe mcp add` grants reading with --read-path, and it can write in HOME.")
    elif _MODULE.search(said):
        found.append("If that module is installed, let it read the folder: `pepe mcp add` with --read-path.")
    if _MEMORY.search(said):
        found.append("It seems to need more memory, which `pepe mcp add` grants with --memory-mb.")
    return "".join(f" {sentence}" for sentence in found)


def with_advice(text: str, sentences: str) -> str:
    """`sentences` are from `advice`. A server's text need not end in a full stop."""
    if not sentences:
        return text
    text = text.rstrip()
    return f"{text}{'' if text.endswith(('.', '!', '?')) else '.'}{sentences}"
