"""Keeping what is sent within the model's context window."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pepe.protocol.events import Compaction
from pepe.protocol.messages import Message
from pepe.protocol.slots import BUILTIN
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.reply import Reply
from pepe.supervisor.models.tokens import estimate
from pepe.supervisor.slots import compaction
from pepe.supervisor.slots.occupancy import Answered, Occupancy
from pepe.supervisor.slots.rolling import Rolling
from pepe.supervisor.slots.summary import Ask
from pepe.supervisor.turn.model_path import ModelPath
from pepe.supervisor.usage.accounts import Purpose

_COMPACT_AT = 0.6
_RESULTS_SHARE = 0.2
_CHARACTERS_PER_TOKEN = 4


@dataclass
class Window:
    """Sizes are in estimated tokens. `_scale` is how many real tokens the provider has counted for one of those."""

    slots: Occupancy
    path: ModelPath
    chain: Sequence[Connection]
    tool_tokens: int
    rolling: Rolling = field(default_factory=Rolling)
    micro: bool = False
    _scale: float = 1.0
    _refused_at: int | None = None
    _retry_above: int = 0

    @property
    def capacity(self) -> int:
        """What messages can take: the window, less the answer and the tool definitions."""
        entry = self.chain[0].entry
        answer = min(entry.max_tokens or 0, entry.context_window // 2)
        capacity = max(int((entry.context_window - answer) / self._scale) - self.tool_tokens, 0)
        return min(capacity, self._refused_at or capacity)

    @property
    def room(self) -> int:
        """Past this the builtin compacts."""
        share = int(self.chain[0].entry.context_window * _COMPACT_AT / self._scale) - self.tool_tokens
        room = min(max(share, self.capacity // 2), self.capacity)
        return min(room, int(self._refused_at * _COMPACT_AT)) if self._refused_at else room

    @property
    def result_characters(self) -> int:
        return int(self.capacity * _RESULTS_SHARE * _CHARACTERS_PER_TOKEN)

    def learn(self, sent: Sequence[Message], input_tokens: int | None) -> None:
        if input_tokens:
            self._scale = min(max(input_tokens / (estimate(sent) + self.tool_tokens), 1.0), 4.0)

    def refused(self, sent: Sequence[Message]) -> None:
        """The provider found these too long, whatever the config says of its window."""
        self._refused_at, self._retry_above = estimate(sent) - 1, 0

    @property
    def _ask(self) -> Ask:
        return Ask(self._complete, self.path.quoted)

    async def _complete(self, messages: Sequence[Message], max_tokens: int) -> Reply:
        return await self.path.complete(Purpose.SUMMARY, self.chain, messages, max_tokens=max_tokens)

    async def compact(self, messages: list[Message], room: int) -> Answered[compaction.Compacted]:
        """The answer of the compaction slot."""

        async def builtin() -> list[Message]:
            if self.micro:
                return await self.rolling.micro(self._ask, messages, self.room, self.capacity, self.slots.caller.emit)
            return await self.rolling.at_once(self._ask, messages, room, self.slots.caller.emit)

        def meanwhile() -> list[Message]:
            return self.rolling.so_far(messages)

        return await compaction.compact(self.slots, messages, self.chain, room, builtin, meanwhile)

    async def fit(self, messages: list[Message]) -> list[Message]:
        """The messages to send next. The list given is not changed."""
        emit, room = self.slots.caller.emit, max(self.room, self._retry_above)
        answered = await self.compact(messages, room)
        fitted, by = answered.value.messages, answered.plugin or BUILTIN
        if answered.plugin:
            if answered.value.added_text and (outside := self.slots.outside(answered.plugin)):
                self.path.hooks.taint.add(outside)
            if estimate(fitted) > max(self.capacity, self._retry_above):
                # What the plugin left cannot be sent at all.
                fitted, by = await Rolling().at_once(self._ask, fitted, room, emit), BUILTIN
        size = estimate(fitted)
        if fitted != messages:
            emit(Compaction(by, estimate(messages), size))
        if size > room:
            # Trying again at every step would cost a model call each time, for the same result.
            self._retry_above = size + room // 4
        elif fitted != messages:
            self._retry_above = 0
        return fitted
