"""What the channel core asks of a platform. An adapter lasts until its channel's settings change."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pepe.supervisor.platforms.errors import PlatformError, Unverified
from pepe.supervisor.platforms.messages import Address, Attachment, Hook, Incoming, Outgoing, Parsed, Response

if TYPE_CHECKING:
    from pepe.supervisor.platforms.link import Link


@dataclass(frozen=True)
class Setting:
    """A key of a channel's `config`. With dashes it is an option of `pepe channel add`."""

    key: str
    help: str
    required: bool = True
    secret: bool = False


class Adapter(ABC):
    """Its calls to the platform raise PlatformError, and never wait or try again: the core does that."""

    title: ClassVar[str]
    settings: ClassVar[Sequence[Setting]] = ()
    sender_example: ClassVar[str]
    sender_pattern: ClassVar[str] = ".{1,400}"
    chat_example: ClassVar[str]
    chat_pattern: ClassVar[str] = r"[!-~]{1,400}"
    next_steps: ClassVar[str] = ""
    """What the operator does at the platform after `pepe channel add`. `{url}` is the webhook's."""
    polls: ClassVar[bool] = False
    """It fetches its messages, and has no webhook."""
    asks: ClassVar[bool] = True
    """Its senders are people, who can answer `ask_user`."""
    quotes: ClassVar[bool] = False
    """A reply to one of the bot's messages comes with that message's text as `quoted`."""
    file_bytes: ClassVar[int] = 0
    """The largest file that it sends. With 0 it sends none."""
    typing_seconds: ClassVar[float | None] = None
    """How often `typing` is called during a turn."""
    sends_a_second: ClassVar[float | None] = None
    """Over all chats."""

    def __init__(self, link: "Link") -> None:
        self.link = link

    async def verify(self, hook: Hook) -> None:
        """Raises Unverified, also if the secret is unset. TryAgain means that it cannot tell just now."""
        raise Unverified(f"{self.title} has no webhook.")

    async def parse(self, hook: Hook) -> Parsed:
        """For a verified request. Raises Malformed. Events of no interest, and bots' messages, give no message."""
        return Parsed()

    async def handshake(self, hook: Hook) -> Response:
        """For a GET. Raises Unverified."""
        raise Unverified(f"{self.title} has no handshake.")

    def respond(self, reply: str | None) -> Response:
        """For an `inline` message. None means that the reply is not ready."""
        return Response(202) if reply is None else Response(200, reply)

    async def poll(self, cursor: str | None) -> tuple[Sequence[Incoming], str | None]:
        """Wait for messages. They are stored together with the cursor that is returned, which the next call gets."""
        raise PlatformError(f"{self.title} cannot be polled.")

    async def prepare(self) -> None:
        """Awaited before `pieces`, for a platform whose limits must be looked up."""
        return

    @abstractmethod
    def pieces(self, address: Address, message: Outgoing) -> Sequence[Any]:
        """One for each call of `send`, within the platform's limits, and the same each time. It runs in a thread."""

    @abstractmethod
    async def send(self, address: Address, piece: Any, key: str) -> None:
        """`key` is 32 hex digits, the same for each attempt at this piece."""

    @abstractmethod
    async def check(self) -> str:
        """Try the credentials without writing to anyone, and say in a line what was found."""

    def pause(self, address: Address) -> float:
        """The seconds to leave between two pieces to this chat."""
        return 0

    def address_of(self, chat: str, known: Address | None) -> Address:
        """For a message that answers none. `known` is that of the chat's last message. Raises PlatformError."""
        return Address(chat)

    def aside(self, sender: str, said: Incoming | None) -> Address | None:
        """Where this sender alone reads, if the id tells that. `said` is their message, if the turn is theirs."""
        return None

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        raise PlatformError(f"Attachments are not read on {self.title}.")

    async def list_commands(self, commands: Mapping[str, str]) -> None:
        """Fill the platform's menu with each name and what it does. It is called when polling begins."""
        return

    async def typing(self, message: Incoming) -> None:
        return None

    async def dismiss(self, message: Incoming) -> None:
        """It gets no reply of its own."""
        return

    async def clicked(self, click: Incoming, text: str, *, closed: bool) -> bool:
        """Show what came of a click, and with `closed` take the buttons away. After False the text is sent as usual."""
        return False
