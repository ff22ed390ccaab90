"""Putting tool calls together from streamed fragments, however the provider numbers them."""

import json
import os
import re
from dataclasses import dataclass, field

from pepe.supervisor.models.history import unreadable
from pepe.supervisor.models.lenient import Object, as_count, as_object, as_text, storable, whole
from pepe.supervisor.models.reply import Call

_STRUCTURE = re.compile(r'[\\"{}\[\]]')
_CUT_OFF = (
    "This call was not run: its arguments were cut off, most likely at the output limit. "
    "Do the work in several smaller calls."
)


class _Arguments:
    """JSON text that grows, and knows at a linear cost in all whether its outermost value has closed."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._scanned = 0
        self._depth = 0
        self._closed = self._in_string = self._escaped = False

    def closed(self) -> bool:
        text = "".join(self.pieces[self._scanned :])
        self._scanned = len(self.pieces)
        escaped_at = 0 if self._escaped else -1
        for found in _STRUCTURE.finditer(text):
            if found.start() == escaped_at:
                continue
            if found[0] == "\\":
                escaped_at = found.end()
            elif found[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if found[0] in "{[" else -1
                self._closed = self._depth <= 0
        self._escaped = escaped_at == len(text)
        return self._closed

    def text(self) -> str:
        return whole("".join(self.pieces)).strip()


@dataclass(eq=False)
class OpenCall:
    """`follows` is the call that it may merely repeat: one of the same name, at the same place."""

    provider_id: str = ""
    name: str = ""
    arguments: _Arguments = field(default_factory=_Arguments)
    extra: Object = field(default_factory=dict)
    follows: "OpenCall | None" = None

    def is_echo(self) -> bool:
        if self.follows is None:
            return False
        text = self.arguments.text()
        return not text or (bool(self.provider_id) and text == self.follows.arguments.text())

    def close(self, *, at_limit: bool) -> Call:
        """`at_limit` means that the output limit ended the reply during this call."""
        text = self.arguments.text()
        try:
            arguments, problem = self._checked(text, at_limit), None
        except ValueError as error:
            arguments, problem = unreadable(text), str(error)
        return Call(f"call_{os.urandom(8).hex()}", whole(self.name) or "unnamed", arguments, problem)

    def _checked(self, text: str, at_limit: bool) -> str:
        if not self.name:
            raise ValueError("This call was not run: it names no tool.")
        if not text and at_limit:
            raise ValueError(_CUT_OFF)
        if text in ("", "null"):
            return "{}"
        try:
            value = json.loads(text)
            mended = storable(value)
        except (ValueError, RecursionError) as error:
            if text.startswith("{") and not self.arguments.closed():
                raise ValueError(_CUT_OFF) from None
            raise ValueError(f"This call was not run: its arguments are not valid JSON ({error}).") from None
        if not isinstance(value, dict):
            raise ValueError("This call was not run: its arguments must be one JSON object, in { }.")
        return text if mended is value else json.dumps(mended, ensure_ascii=False)


class CallFragments:
    def __init__(self) -> None:
        self.calls: list[OpenCall] = []
        self._by_index: dict[int, OpenCall] = {}
        self._by_id: dict[str, OpenCall] = {}

    def add(self, fragment: Object) -> int:
        """Take one item of a delta's `tool_calls`. Returns how many characters it added."""
        function = as_object(fragment.get("function"))
        index, given_id = as_count(fragment.get("index")), as_text(fragment.get("id"))
        name, arguments = as_text(function.get("name")), function.get("arguments")
        text = "" if arguments is None else arguments if isinstance(arguments, str) else json.dumps(arguments)
        extra = as_object(fragment.get("extra_content"))
        if not (given_id or name or text or extra):
            return 0
        call = self._route(index, given_id, name)
        if index is not None:
            self._by_index[index] = call
        if given_id and not call.provider_id:
            call.provider_id = given_id
            self._by_id[given_id] = call
        if name != call.name:
            call.name += name
        if text:
            call.arguments.pieces.append(text)
        call.extra.update(extra)
        return len(text) + (0 if text else len(given_id) + len(name)) + (len(json.dumps(extra)) if extra else 0)

    def _route(self, index: int | None, given_id: str, name: str) -> OpenCall:
        if not self.calls:
            return self._open()
        if index is not None and index not in self._by_index:
            fresh = name or (given_id and given_id not in self._by_id)
            return self._open() if fresh else self._by_id.get(given_id, self.calls[-1])
        call = self.calls[-1] if index is None else self._by_index[index]
        if given_id != call.provider_id:
            call = self._by_id.get(given_id, call)
        if not name or not call.name:
            return call
        if given_id and call.provider_id and given_id != call.provider_id:
            return self._open()
        if call.arguments.closed():
            return self._open(call if name == call.name else None)
        # A name may itself come in pieces, but then only the first has the id.
        goes_on = name == call.name or (call.provider_id and not given_id and not call.arguments.pieces)
        return call if goes_on else self._open()

    def _open(self, follows: OpenCall | None = None) -> OpenCall:
        self.calls.append(OpenCall(follows=follows))
        return self.calls[-1]
