"""Telling from a failed command's output that the sandbox was the cause, and what would help."""

import re

from pepe.sandbox.command import KILLED, Backend, Command, Outcome, Settings

_TAIL = 32_768
_NO_NETWORK = re.compile(
    r"failure in name resolution|name or service not known|(?:could not|couldn't|unable to) resolve|"
    r"failure resolving|network (?:is )?unreachable|no such host|bad address '|failed to lookup address|"
    r"name does not resolve|\b(?:EAI_AGAIN|ENOTFOUND|ENETUNREACH)\b|UnknownHostException|gaierror|dns error",
    re.IGNORECASE,
)
# Under confinement the socket itself is refused.
_NO_SOCKET = re.compile(
    r"(?:socket|connect|urlopen)(?s:.{0,300})operation not permitted|(?:connect|listen) EPERM|"
    r"couldn't connect to server|could not connect to server",
    re.IGNORECASE,
)
_OFFLINE = (
    "The sandbox has no network. The user can allow it with `pepe run --network`, "
    "or for good with `pepe sandbox set --network`."
)


def hint_for(command: Command, outcome: Outcome, backend: Backend, settings: Settings) -> str | None:
    if outcome.status == 0 or backend not in (Backend.DOCKER, Backend.CONFINED):
        return None
    tail = outcome.output[-_TAIL:]
    if not settings.network and (_NO_NETWORK.search(tail) or (backend is Backend.CONFINED and _NO_SOCKET.search(tail))):
        return _OFFLINE
    if backend is Backend.CONFINED:
        if "Permission denied" in tail:
            return "The sandbox reads only system folders, and writes only the agent's own and $TMPDIR (not /tmp)."
        return None
    if outcome.status == 127 and tail == f"{command.program}: command not found\n":
        return f"The image {settings.image} lacks it. The user can choose another with `pepe sandbox set --image NAME`."
    if outcome.status == KILLED and not outcome.timed_out:
        return f"It was killed, perhaps at the sandbox's memory limit (`memory_mb`, now {settings.memory_mb})."
    if "Read-only file system" in tail:
        return "The sandbox can write only to the agent's folders, $HOME and /tmp. Install packages there."
    return None
