"""The messages between the supervisor and a worker, wire version 1. docs/protocol.md describes them."""

from enum import StrEnum
from typing import Any

from pepe.protocol import codec
from pepe.protocol.failures import PeerError

VERSION = 1

Fields = dict[str, Any]


class Phase(StrEnum):
    CONNECTING = "connecting"
    STARTING = "starting"
    IDLE = "idle"
    CALLING = "calling"


_REQUEST = {"id": int, "name": str, "args": dict}
# All that a worker may send, by phase, with each message's fields. Anything else ends the worker.
ALLOWED: dict[Phase, dict[str, dict[str, type]]] = {
    Phase.CONNECTING: {},
    Phase.STARTING: {
        "ready": {"description": dict},
        "failed": {"error": str, "traceback": str},
        "request": _REQUEST,
    },
    Phase.IDLE: {},
    Phase.CALLING: {
        "result": {"id": int, "value": object},
        "error": {"id": int, "kind": str, "error": str, "traceback": str},
        "request": _REQUEST,
    },
}


def pack(type_: str, /, **fields: Any) -> bytes:
    return codec.encode({"v": VERSION, "type": type_, **fields})


def from_worker(body: codec.Body, phase: Phase, call_id: int) -> Fields:
    """A worker's message, if this phase allows it and it belongs to the call in progress."""
    if not ALLOWED[phase]:
        raise PeerError(f"it sent a message while {phase}")
    message = codec.decode(body)
    if not isinstance(message, dict) or type(message.get("v")) is not int or message["v"] != VERSION:
        raise PeerError(f"it sent a message that is not of wire version {VERSION}")
    kind = message.get("type")
    if not isinstance(kind, str) or kind not in ALLOWED[phase]:
        raise PeerError(f"it sent a kind of message that is not allowed while {phase}")
    for name, wanted in ALLOWED[phase][kind].items():
        if name not in message or wanted not in (object, type(message[name])):
            raise PeerError(f"its {kind} message has no valid {name!r}")
    if "id" in ALLOWED[phase][kind] and message["id"] != call_id:
        raise PeerError("it answered a call that was not made")
    return message
