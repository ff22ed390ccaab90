"""A client's messages, built anew from the fields that we know, so that nothing else in them reaches a turn."""

import json
import re
from dataclasses import dataclass
from typing import Any

from pepe.protocol.errors import suggest
from pepe.protocol.messages import Message
from pepe.protocol.text import one_line
from pepe.supervisor.context.inert import inert
from pepe.supervisor.models.history import unreadable
from pepe.supervisor.server.chat.images import is_usable
from pepe.supervisor.server.json_body import object_of
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.sessions.said import Said

MOST_MESSAGES = 2048
MOST_CHARACTERS = 4_000_000
ROLES = ("system", "developer", "user", "assistant", "tool", "function")
TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}

_ATTACHMENT = "attachment"
_INSTRUCTING = ("system", "developer")


@dataclass(frozen=True)
class Messages:
    said: Said
    history: list[Message]
    instructions: str


def read_messages(given: Any, *, with_history: bool, last_instruction: str = "") -> Messages:
    """Raises Refusal."""
    if not (isinstance(given, list) and 0 < len(given) <= MOST_MESSAGES):
        raise invalid("messages", f"must be a list of 1 to {MOST_MESSAGES} messages")
    reader, instructions = _Reader(), []
    spoken: list[tuple[Message, str]] = []
    for at, message in enumerate(given):
        place = f"messages[{at}]"
        if (role := _role(message, place)) in _INSTRUCTING:
            if at == len(given) - 1 and not _awaits_answer(spoken):
                spoken.append(({**message, "role": "user"}, place))
            else:
                instructions.append(reader.content(message, place)[0])
        elif role != "assistant" or any(map(message.get, ("content", "refusal", "tool_calls", "function_call"))):
            spoken.append((message, place))
    if not _awaits_answer(spoken):
        said = "The last message must be the user's. An agent runs its own tools, and does not continue a given reply."
        raise Refusal(400, "last_message_not_user", said, param="messages")
    history = [read for earlier in spoken[:-1] if (read := reader.earlier(*earlier))] if with_history else []
    text, images = reader.content(*spoken[-1])
    if not (text.strip() or images):
        raise Refusal(400, "empty_message", "The last message is empty.", param=f"{spoken[-1][1]}.content")
    new = Said(text, tuple(images), outside=(_ATTACHMENT,) if reader.met_image else ())
    instructions.append(reader.text(last_instruction))
    return Messages(new, history, "\n\n".join(filter(str.strip, instructions)))


def invalid(param: str, problem: str, hint: str = "") -> Refusal:
    return Refusal(400, "invalid_value", f"{param} {problem}.{hint}", param=param)


def _awaits_answer(spoken: list[tuple[Message, str]]) -> bool:
    return bool(spoken) and spoken[-1][0]["role"] == "user"


def _role(message: Any, place: str) -> str:
    if not isinstance(message, dict):
        raise invalid(place, "must be an object with a role and content")
    if (role := message.get("role")) not in ROLES:
        near = suggest(role, ROLES) if isinstance(role, str) else ""
        raise invalid(f"{place}.role", f"must be one of {', '.join(ROLES)}", near)
    return str(role)


class _Reader:
    def __init__(self) -> None:
        self.met_image = False
        self._characters = 0
        self._calls = 0
        self._ids: dict[str, str] = {}
        """Ours for theirs, which no hook would see."""

    def earlier(self, message: Message, place: str) -> Message | None:
        """None for the result of no call."""
        role, (text, images) = message["role"], self.content(message, place)
        if role == "user":
            parts = [{"type": "image_url", "image_url": {"url": url}} for url in images]
            words = [{"type": "text", "text": text}] if text else []
            return {"role": role, "content": [*words, *parts] if parts else text}
        if role != "assistant":
            ours = self._ids.get(theirs) if isinstance(theirs := message.get("tool_call_id"), str) else None
            return {"role": "tool", "tool_call_id": ours, "content": text} if ours else None
        if not isinstance(given := message.get("tool_calls") or [], list):
            raise invalid(f"{place}.tool_calls", "must be a list")
        self._ids = {}
        calls = [self._call(call, f"{place}.tool_calls[{at}]") for at, call in enumerate(given)]
        return {"role": role, "content": text, **({"tool_calls": calls} if calls else {})}

    def content(self, message: Message, place: str) -> tuple[str, list[str]]:
        """Its text, and the URLs of its images."""
        content, place = message.get("content"), f"{place}.content"
        if content is None:
            content = refusal if isinstance(refusal := message.get("refusal"), str) else ""
        if isinstance(content, str):
            return self.text(content), []
        if not isinstance(content, list):
            raise invalid(place, "must be text, a list of parts, or null")
        texts, images = [], []
        for at, part in enumerate(content):
            if not (isinstance(part, dict) and isinstance(kind := part.get("type"), str)):
                raise invalid(f"{place}[{at}]", "must be an object with a type")
            if key := TEXT_PARTS.get(kind):
                if not isinstance(part.get(key), str):
                    raise invalid(f"{place}[{at}].{key}", "must be text")
                texts.append(part[key])
            elif kind == "image_url" and message["role"] == "user":
                images.append(self._image(part.get(kind), f"{place}[{at}].{kind}"))
            else:
                said = f"A part of type {one_line(kind, 40)!r} cannot go here. Send text, or as the user an image_url."
                raise Refusal(400, "unsupported_value", said, param=f"{place}[{at}].type")
        return self.text("\n".join(texts)), images

    def _image(self, image: Any, place: str) -> str:
        url = image.get("url") if isinstance(image, dict) else image
        if not (isinstance(url, str) and is_usable(url)):
            raise invalid(place, "must have a public http or https URL, or one like data:image/png;base64,DATA")
        self.met_image = True
        return url

    def _call(self, call: Any, place: str) -> Message:
        function = call.get("function") or call.get("custom") if isinstance(call, dict) else None
        if not (isinstance(function, dict) and isinstance(name := function.get("name"), str)):
            raise invalid(place, "must be an object with a function, and that must have a name")
        self._calls += 1
        ours = f"earlier_{self._calls}"
        if isinstance(theirs := call.get("id"), str):
            self._ids[theirs] = ours
        given = function.get("arguments") or function.get("input") or "{}"
        self._count(text := given if isinstance(given, str) else json.dumps(given))
        try:
            # Written anew, so that an escape hides nothing from a hook.
            arguments = json.dumps(object_of(text), ensure_ascii=False)
        except Refusal:
            arguments = unreadable(text)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", name[:64])
        return {"id": ours, "type": "function", "function": {"name": name, "arguments": inert(arguments)}}

    def text(self, text: str) -> str:
        self._count(text)
        return inert(text)

    def _count(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > MOST_CHARACTERS:
            said = f"The messages have more than {MOST_CHARACTERS:,} characters of text."
            raise Refusal(400, "context_length_exceeded", said, param="messages")
