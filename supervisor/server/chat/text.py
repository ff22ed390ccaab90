"""The content of a reply: all that the agent says in a turn, with a blank line between its messages."""

from collections.abc import Callable

from pepe.protocol.events import Assistant, AssistantDelta, Event, Failover, Retry

_BETWEEN = "\n\n"


class Content:
    """With `show`, text goes out as it comes, and all that goes out adds up to what `whole` gives without it.

    What is out cannot be taken back. If the attempt after a failed one words it differently, this is `broken`.
    """

    def __init__(self, show: Callable[[str], None] | None = None) -> None:
        self.broken = False
        self._show = show
        self._messages: list[str] = []
        self._pieces: list[str] = []
        """The white space with which this attempt opened."""
        self._began = self._spoke = False
        """Whether this attempt, and whether any, has had more than white space."""
        self._ahead = ""
        """What is out of a failed attempt, and has yet to come again."""
        self._given: list[str] = []
        """This attempt's part of the content."""

    @property
    def whole(self) -> str:
        return "".join(self._messages)

    def follow(self, event: Event) -> None:
        if isinstance(event, AssistantDelta):
            self._add(event.text)
        elif isinstance(event, Retry | Failover):
            if self._show:
                self._ahead = "".join(self._given) + self._ahead
            self._begin()
        elif isinstance(event, Assistant):
            self._settle(event.text)

    def end(self) -> None:
        """Of a message, or of the turn."""
        self.broken |= bool(self._ahead)
        self._spoke |= self._began
        if not self._show:
            self._messages.append("".join(self._given))
        self._begin()

    def _begin(self) -> None:
        self._pieces, self._given, self._began = [], [], False

    def _settle(self, text: str) -> None:
        """A harness may have streamed all of its message, the start of it, none of it, or something else."""
        streamed = "".join(self._given if self._began else self._pieces)
        streamed = streamed.removeprefix(_BETWEEN) if self._began and self._spoke else streamed
        if text.startswith(streamed):
            self._add(text[len(streamed) :])
        elif not streamed.rstrip().endswith(text.strip()):
            self.end()
            self._add(text)
        self.end()

    def _add(self, text: str) -> None:
        if not self._began:
            # A reply of white space alone is asked for again, so none of it may be out.
            self._pieces.append(text)
            if not text.strip():
                return
            text, self._began = (_BETWEEN if self._spoke else "") + "".join(self._pieces), True
        self._given.append(text)
        if self._ahead:
            same = min(len(text), len(self._ahead))
            self.broken |= text[:same] != self._ahead[:same]
            text, self._ahead = text[same:], self._ahead[same:]
        if self._show and text and not self.broken:
            self._show(text)
