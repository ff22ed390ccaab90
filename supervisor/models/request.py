"""What is asked of a model, and the body that asks it of one provider."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pydantic_core

from pepe.protocol.messages import Message
from pepe.protocol.text import reminder, well_formed
from pepe.protocol.tools import ToolSpec
from pepe.supervisor.config.schema import ModelEntry
from pepe.supervisor.models.dialect import Dialect
from pepe.supervisor.models.history import Wording
from pepe.supervisor.models.lenient import Object
from pepe.supervisor.models.meter import Meter, Tokens
from pepe.supervisor.models.tokens import Tally, estimate_tools

_LONG_REPLY_TOKENS = 4096


@dataclass(frozen=True)
class Earlier:
    """What a conversation's earlier requests have worked out, so that a step costs only what is new in it."""

    wording: Wording = field(default_factory=Wording)
    tally: Tally = field(default_factory=Tally)


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    stream_text: bool
    temperature: float | None
    max_tokens: int | None
    meter: Meter
    retry: bool
    earlier: Earlier

    def with_hint(self, hint: str) -> Self:
        return replace(self, messages=[*self.messages, {"role": "user", "content": reminder(hint)}]) if hint else self

    def likely_tokens(self, entry: ModelEntry) -> Tokens:
        """With the longest reply allowed, or a long one if there is no limit."""
        read = self.earlier.tally.estimate(self.messages) + estimate_tools(self.tools)
        return Tokens(read, self._limit(entry) or _LONG_REPLY_TOKENS)

    def body(self, entry: ModelEntry, origin: str, dialect: Dialect) -> bytes:
        """Holds no optional field that nobody asked for, since some provider refuses each of them."""
        messages = self.earlier.wording.on_the_wire(self.messages, origin, dialect)
        body: Object = {"model": entry.model, "messages": messages, "stream": True}
        temperature = entry.temperature if self.temperature is None else self.temperature
        if dialect.stream_usage:
            body["stream_options"] = {"include_usage": True}
        if temperature is not None and dialect.takes_temperature:
            body["temperature"] = temperature
        if limit := self._limit(entry):
            body[dialect.max_tokens_field] = limit
        try:
            data = pydantic_core.to_json(body)
        except ValueError:  # a lone surrogate
            data = well_formed(json.dumps(body, ensure_ascii=False, separators=(",", ":"))).encode()
        tools = well_formed(",".join([tool.encoded for tool in self.tools])).encode()
        return b'%b,"tools":[%b]}' % (data[:-1], tools) if tools else data

    def _limit(self, entry: ModelEntry) -> int | None:
        return min(filter(None, (self.max_tokens, entry.max_tokens)), default=None)
