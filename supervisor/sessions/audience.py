"""Following a session's turns, whichever surface in this process started them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from pepe.protocol.events import Event
from pepe.supervisor.sessions.said import Said

log = logging.getLogger("pepe.sessions")


@dataclass(frozen=True)
class Entered:
    """One of the user's messages is now in the conversation."""

    said: Said


@dataclass(frozen=True)
class Ended:
    """The agent ended the conversation, and the next turn starts afresh."""


@dataclass(frozen=True)
class Failed:
    """A turn got no answer, or never began. `unsent` is its prompt, if that did not enter the conversation.

    `take_back` empties the queue, unless another turn will take it. It gives every listener the same messages.
    """

    error: BaseException
    unsent: Said | None
    take_back: Callable[[], list[Said]]


News = Event | Entered | Ended | Failed
Listener = Callable[[News], None]


class Audience:
    def __init__(self) -> None:
        self._listeners: dict[object, Listener] = {}
        self._held: list[News] = []

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        self._listeners[key := object()] = listener

        def unsubscribe() -> None:
            self._listeners.pop(key, None)

        return unsubscribe

    def tell(self, news: News) -> None:
        for listener in list(self._listeners.values()):
            try:
                listener(news)
            except Exception:  # the turn may be somebody else's
                log.exception("a session's listener failed")

    def hold(self, news: News) -> None:
        self._held.append(news)

    def release(self) -> None:
        held, self._held = self._held, []
        for news in held:
            self.tell(news)
