"""A stream of the model's text on its way to the user, with the real values back in it."""

from collections.abc import Callable

from pepe.protocol.events import AssistantDelta, Emit, Event, Failover, Retry
from pepe.supervisor.privacy.tokens import Restorer


class RestoredStream:
    def __init__(self, emit: Emit, restore: Callable[[str], str]) -> None:
        self._emit = emit
        self._restorer = Restorer(restore)

    def emit(self, event: Event) -> None:
        if isinstance(event, AssistantDelta):
            self._show(self._restorer.feed(event.text))
            return
        if isinstance(event, Retry | Failover):
            self._restorer.flush()  # void, like the rest of that attempt
        self._emit(event)

    def flush(self) -> None:
        self._show(self._restorer.flush())

    def _show(self, text: str) -> None:
        if text:
            self._emit(AssistantDelta(text))
