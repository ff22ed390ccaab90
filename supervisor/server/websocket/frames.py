"""Phoenix's framing, without I/O: the array of its version 2, and the object of version 1."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from pepe.protocol import limits
from pepe.supervisor.models.lenient import storable
from pepe.supervisor.server.refusal import Refusal

MESSAGE_BYTES = limits.MIB
SOCKET_TOPIC = "phoenix"
_LONGEST_NAME = 255
_FIELDS = ("join_ref", "ref", "topic", "event", "payload")
_SHAPE = "Send [join_ref, ref, topic, event, payload] as JSON text, or an object with those keys."

Payload = dict[str, Any]
Ref = str | int | None


@dataclass(frozen=True)
class Frame:
    join_ref: Ref = None
    ref: Ref = None
    topic: str = SOCKET_TOPIC
    event: str = ""
    payload: Payload = field(default_factory=dict)
    array: bool = True

    def ok(self, response: Payload) -> "Frame":
        return replace(self, event="phx_reply", payload={"status": "ok", "response": response})

    def refused(self, refusal: Refusal) -> "Frame":
        return replace(self, event="phx_reply", payload={"status": "error", "response": told(refusal)})

    def encode(self) -> str:
        values = self.join_ref, self.ref, self.topic, self.event, self.payload
        # In ASCII, so that a lone surrogate cannot fail the write, and a length is a size.
        return json.dumps(values if self.array else dict(zip(_FIELDS, values, strict=True)), separators=(",", ":"))


class Malformed(Refusal):
    """`frame` has as much of the address as could be read, for the reply."""

    def __init__(self, problem: str, frame: Frame) -> None:
        super().__init__(400, "invalid_frame", f"{problem} {_SHAPE}")
        self.frame = frame


def told(refusal: Refusal) -> Payload:
    wait = refusal.headers.get("Retry-After")
    return {"reason": str(refusal), "code": refusal.code, **({"retry_after": int(wait)} if wait else {})}


def decode(text: str | None, array: bool) -> Frame:
    """`text` is None for a binary message. `array` is the form in which to answer what has neither."""
    if text is None:
        raise Malformed("The message is binary.", Frame(array=array))
    try:
        value = storable(json.loads(text))
    except json.JSONDecodeError as error:
        raise Malformed(f"The message is not JSON ({error}).", Frame(array=array)) from None
    except (ValueError, RecursionError):
        problem = f"The message is nested over {limits.NESTING} deep, or has a number that is out of range."
        raise Malformed(problem, Frame(array=array)) from None
    if isinstance(value, dict):
        value, array = [value.get(name) for name in _FIELDS], False
    elif isinstance(value, list) and len(value) == len(_FIELDS):
        array = True
    else:
        raise Malformed("The message is not a frame.", Frame(array=array))
    join_ref, ref, topic, event, payload = value
    if not all(each is None or type(each) is int or _is_name(each) for each in (join_ref, ref)):
        problem = f"A ref is null, a whole number, or text of at most {_LONGEST_NAME} characters."
        raise Malformed(problem, Frame(array=array))
    frame = Frame(join_ref, ref, topic if _is_name(topic) else SOCKET_TOPIC, array=array)
    if not (_is_name(topic) and _is_name(event)):
        raise Malformed(f"The topic and the event are text of at most {_LONGEST_NAME} characters.", frame)
    if not isinstance(payload, dict | None):
        raise Malformed("The payload is not an object.", frame)
    return replace(frame, event=event, payload=payload or {})


def _is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) <= _LONGEST_NAME
