"""Writing a session's entries as they happen. Only the holder of its lock writes."""

import asyncio
import dataclasses
import random
import time
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from pepe.protocol.messages import INTERRUPTED, Message, identity, text_of
from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.privacy.vault import Vault
from pepe.supervisor.sessions import summaries
from pepe.supervisor.sessions.marks import FAILED, PASSED, PASSING, SHELL, TYPED
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.sessions.tree import unanswered
from pepe.supervisor.sessions.unstored import Store
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.sessions import Entry, Kind, Record, Session, Tokens
from pepe.supervisor.store.written import Written

_TITLE = 1000


class Journal:
    """A change shows here at once, and is on its way to the store. `stored` waits for it.

    `context` is what the model is sent: the active branch, less what compaction has replaced. Nothing older is held.
    The vault's tokens are stored apart, as they come, so after a write they are in `state` and not in `record.state`.
    """

    def __init__(self, sessions: Store, session: Session) -> None:
        self._sessions = sessions
        self.record = Record(session, None, {})
        self.state = SessionState()
        self.context: list[Entry] = []
        self.origin: dict[str, Any] = {}
        """The `folder` and `source` that later writes record."""
        self._saved_state: object = None
        self._saved_tokens: tuple[Vault | None, int] = None, 0
        self._writes: deque[Written] = deque()

    @property
    def messages(self) -> list[Message]:
        return [entry.data for entry in self.context]

    async def refresh(self, *, anyway: bool = False) -> None:
        """Catch up with other processes, and forget what could not be stored."""
        await self.flushed()
        self._writes.clear()
        session = self.record.session
        if self._sessions.revision(session.id) == self.record.revision and not anyway:
            return
        record = self._sessions.record(session.id) or Record(session, None, {})
        context = await asyncio.to_thread(self._sessions.context, session.id, record.leaf)
        state = SessionState.from_json(record.state)
        if state.began_at == self.state.began_at:
            state.grants = self.state.grants
        self.record, self._saved_state = record, state.version
        self._hold(context, state)

    @property
    def _pending(self) -> bool:
        return bool(self._writes) and not self._writes[-1].done

    async def flushed(self) -> None:
        """Every change so far has been stored, or has failed."""
        if self._pending:
            with suppress(StoreError):
                await self._writes[-1]

    async def flushed_anyway(self) -> None:
        """The same, and a cancellation takes effect only afterwards."""
        if self._pending:
            await to_the_end(self.flushed())

    async def stored(self) -> None:
        """Raises StoreError if a change was lost. Then so are all after it, until `refresh`."""
        await self.flushed()
        while self._writes and self._writes[0].done:
            if failure := self._writes[0].failure:
                raise failure
            self._writes.popleft()

    def add(self, message: Message, dequeued: Collection[str] = ()) -> None:
        entry = self._entry(Kind.MESSAGE, self._stamped(message), self.record.leaf)
        changes = {}
        if not self.context or not self.record.title:
            title = message[SHELL]["command"] if SHELL in message else message.get(TYPED, text_of(message))
            changes["title"] = title[:_TITLE]
        self.context.append(entry)
        self._save([entry], dequeued, leaf=entry.id, **changes)

    def close_calls(self) -> None:
        """Give a result to each call that has none. It may have run, so it is never run again."""
        for call in unanswered(self.messages):
            self.add({"role": "tool", "tool_call_id": call, "content": INTERRUPTED, FAILED: True})

    def replace(self, messages: Sequence[Message], by: str) -> None:
        """From here on these are sent in place of the branch so far. Those that are stored are only referred to."""
        known: dict[object, list[Entry]] = defaultdict(list)
        for entry in self.context:
            known[_key(entry.data)].append(entry)
        context, added = [], list[Entry]()
        # From the end, so that of two equal messages the later one is the one kept.
        for message in reversed([self._stamped(message) for message in messages if not message.get(PASSING)]):
            if same := known.get(_key(message)):
                context.append(same.pop())
            else:
                added.append(self._entry(Kind.STAND_IN, message, None, len(added)))
                context.append(added[-1])
        context.reverse()
        if (ids := [entry.id for entry in context]) == [entry.id for entry in self.context]:
            return
        summary = "\n\n".join(filter(None, (summaries.text_in(entry.data) for entry in reversed(added))))
        data = {"context": ids, "by": by, "summary": summary}
        added.append(self._entry(Kind.COMPACTION, data, self.record.leaf, len(added)))
        self.context = context
        self._save(added, leaf=added[-1].id)

    def end(self, reason: str, partial: str, *, cancelled: bool) -> None:
        """For a turn that got no answer."""
        entry = self._entry(
            Kind.ENDING, {"cancelled": cancelled, "reason": reason, "partial": partial}, self.record.leaf
        )
        self._save([entry], leaf=entry.id)

    def move(self, leaf: int | None, context: Sequence[Entry], state: SessionState | None = None) -> None:
        """Make another branch the active one. With `state` it is in another conversation, or starts one."""
        left = []
        if state and self.record.leaf is not None:
            # Without it, the tokens in the branches that are left could never be read again.
            left.append(self._entry(Kind.STATE, self.state.to_json(), self.record.leaf))
        self._hold(context, state or self.state)
        self._save(left, leaf=leaf)

    def copy_in(self, entries: Sequence[Entry], leaf: int, title: str) -> None:
        self._save(entries, leaf=leaf, title=title)

    def save_state(self, *, anyway: bool = False) -> None:
        if anyway or (self.record.revision and self.state.version != self._saved_state):
            self._saved_state = None
            self._save([])

    def _hold(self, context: Sequence[Entry], state: SessionState) -> None:
        self.context, self.state = list(context), state
        for entry in context:
            for hooks in entry.data.get(PASSED, ()):
                state.vault.vouch(tuple(hooks), [entry.data])

    def _stamped(self, message: Message) -> Message:
        passed, bare = self.state.vault.passed(message), {key: message[key] for key in message if key != PASSED}
        return {**bare, PASSED: passed} if passed else bare

    def _entry(self, kind: Kind, data: dict[str, Any], parent: int | None, skip: int = 0) -> Entry:
        return Entry(self.record.entries + 1 + skip, parent, time.time(), kind, data)

    def _save(self, added: Sequence[Entry], dequeued: Collection[str] = (), **changes: Any) -> None:
        old, version, tokens = self.record, self.state.version, None
        if version != self._saved_state or not old.revision:
            self._saved_state, changes["state"] = version, self.state.to_json(tokens=False)
            tokens = self._unsaved_tokens()
        # Not a count: after a lost write, or a removal, a count could match what another process has stored.
        changes |= {"revision": random.getrandbits(62) + 2, "entries": old.entries + len(added), **self.origin}
        self.record = dataclasses.replace(old, updated_at=time.time(), **changes)
        self._writes.append(self._sessions.save(old, self.record, added, dequeued, tokens))

    def _unsaved_tokens(self) -> Tokens:
        """All of them, for a vault that was just made or read."""
        vault, (saved, start) = self.state.vault, self._saved_tokens
        start, end = start if saved is vault else 0, vault.size
        self._saved_tokens = vault, end
        return Tokens(start, vault.to_json(start, end) if start < end else None)


def _key(message: Message) -> object:
    return identity(message), str(message.get(PASSED))
