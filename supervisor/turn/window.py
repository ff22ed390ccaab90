"""Keeping what is sent within the model's context window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pepe.protocol.events import Compaction
from pepe.protocol.messages import Message
from pepe.protocol.slots import BUILTIN
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.reply import Reply
from pepe.supervisor.models.tokens import estimate
from pepe.supervisor.sessions.marks import SUMMARY
from pepe.supervisor.slots import compaction, rolling
from pepe.supervisor.slots.compaction import Compacted
from pepe.supervisor.slots.occupancy import Answered, Occupancy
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
    micro: rolling.Micro | None = None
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

    async def compact(
        self, messages: list[Message], room: int, focus: str | None = None, *, fits: bool = False
    ) -> Answered[Compacted]:
        """The answer of the compaction slot. With a `focus`, even an empty one, the builtin acts at any size."""
        emit = self.slots.caller.emit

        async def builtin() -> list[Message]:
            if focus is not None:
                return await rolling.on_request(replace(self._ask, focus=focus), messages, room, emit)
            if self.micro:
                return await self.micro.fit(self._ask, messages, self.room, self.capacity, emit)
            return messages if fits else await rolling.at_once(self._ask, messages, room, emit)

        return await compaction.compact(self.slots, messages, self.chain, room, builtin)

    async def fit(self, messages: list[Message], focus: str | None = None) -> tuple[list[Message], str | None]:
        """The messages to send next, and who changed them, if anyone did. The list given is not changed."""
        emit, room = self.slots.caller.emit, max(self.room, self._retry_above)
        before = estimate(messages)
        answered = await self.compact(messages, room, focus, fits=before <= room)
        fitted, by = answered.value.messages, answered.plugin or BUILTIN
        if answered.plugin:
            if answered.value.added_text and (outside := self.slots.outside(answered.plugin)):
                self.path.hooks.taint.add(outside)
            if estimate(fitted) > max(self.capacity, self._retry_above):
                # What the plugin left cannot be sent at all.
                fitted, by = await rolling.at_once(self._ask, fitted, room, emit), BUILTIN
        changed = fitted is not messages and fitted != messages
        size = estimate(fitted) if changed else before
        if changed:
            emit(Compaction(by, before, size))
            self.path.vouch_for([message for message in fitted if message.get(SUMMARY)])
        if size > room:
            # Trying again at every step would cost a model call each time, for the same result.
            self._retry_above = size + room // 4
        elif changed:
            self._retry_above = 0
        return fitted, by if changed else None
