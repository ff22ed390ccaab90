"""Telegram's Bot API, by long polling. The token is part of every URL, so no URL leaves this module."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from pepe.protocol.limits import MIB
from pepe.protocol.text import one_line
from pepe.supervisor.platforms import telegram_updates
from pepe.supervisor.platforms.adapter import Adapter, Setting
from pepe.supervisor.platforms.errors import Malformed, PlatformError, TryAgain, Unauthorized
from pepe.supervisor.platforms.messages import Address, Attachment, Incoming, Outgoing
from pepe.supervisor.platforms.payloads import Payload
from pepe.supervisor.platforms.styled import utf16_length
from pepe.supervisor.platforms.telegram_text import Piece, pieces_of
from pepe.supervisor.platforms.telegram_updates import TOPIC, Bot, whole
from pepe.supervisor.platforms.transfers import too_large

if TYPE_CHECKING:
    import httpx

API_URL = "https://api.telegram.org"
POLL_SECONDS = 25
MOST_DOWNLOAD_BYTES = 20 * MIB
_CALL_SECONDS = 15
_SLOWEST_BYTES_A_SECOND = 100_000
_MOST_ANSWER_BYTES = 32 * MIB
_MOST_NOTICE = 200
_TOKEN = re.compile(r"[0-9]+:[A-Za-z0-9_-]+")
_REMEDIES = {
    "blocked by the user": "They have to unblock the bot.",
    "can't initiate conversation": "They have to write to the bot first.",
    "chat not found": "Check the id. A person has to write to the bot first, and a group has to add it.",
    "bot was kicked": "Add the bot to the group again.",
}
_SECOND_POLLER = (
    "Another program fetches this bot's messages (409). Stop it, or give each channel a bot of its own. "
    "For half a minute after a restart, it may be the poll of the process before."
)

log = logging.getLogger("pepe.server")


class Refused(PlatformError):
    """Telegram has not done it. `moved_to` is the id of a group that has become a supergroup."""

    def __init__(self, message: str, status: int, moved_to: int | None) -> None:
        super().__init__(message)
        self.status = status
        self.moved_to = moved_to


class Telegram(Adapter):
    title = "Telegram"
    settings = (
        Setting("bot_token", "The token that @BotFather gave.", secret=True),
        Setting("api_url", "A Bot API server of your own.", required=False),
    )
    sender_example = "123456789"
    sender_pattern = "(?:chat:-)?[0-9]{1,20}"
    chat_example = "-1001234567890"
    chat_pattern = rf"-?[0-9]{{1,20}}(?:{TOPIC}[0-9]{{1,10}})?"
    next_steps = "Start `pepe serve`, and write to the bot on Telegram."
    polls = True
    quotes = True
    file_bytes = 47 * MIB  # under 50 MB, however those are counted
    typing_seconds = 4
    sends_a_second = 30

    _bot: Bot | None = None

    async def poll(self, cursor: str | None) -> tuple[Sequence[Incoming], str | None]:
        bot = await self._me()
        owner, _, offset = (cursor or "").partition(":")
        fields: dict[str, Any] = {"timeout": POLL_SECONDS, "allowed_updates": telegram_updates.KINDS}
        if owner == bot.id and offset.isdecimal():
            fields["offset"] = int(offset)
        try:
            updates = (await self._call("getUpdates", fields, seconds=POLL_SECONDS + _CALL_SECONDS)).items
        except Refused as error:
            if error.status != 409:
                raise
            raise TryAgain(await self._webhook_in_the_way() or _SECOND_POLLER) from None
        except Malformed:
            raise TryAgain("Telegram's answer holds no list of updates.") from None
        # All is confirmed by now. No offset is kept, as after a quiet week the ids start anew, maybe lower.
        return self._read(updates, bot) if updates else ([], None)

    def _read(self, updates: Sequence[Payload], bot: Bot) -> tuple[Sequence[Incoming], str]:
        numbers, found, channel = [], list[tuple[Incoming, str]](), self.link.channel
        for update in updates:
            try:
                numbers.append(whole(update["update_id"]))
                if message := telegram_updates.read(update, bot):
                    found.append((message, update["message"]["media_group_id"].text))
            except Malformed as error:
                said = {"project": channel.project.name, "channel": channel.name, "detail": str(error)}
                log.warning("update skipped", extra=said)
        if not numbers:
            raise TryAgain("Telegram's updates have no ids.")
        # Each picture of an album is a message, and one alone has the caption with the mention.
        meant = {(one.address.chat, album) for one, album in found if album and one.mentioned}
        messages = [replace(one, mentioned=True) if (one.address.chat, album) in meant else one for one, album in found]
        return messages, f"{bot.id}:{max(numbers) + 1}"

    def pieces(self, address: Address, message: Outgoing) -> Sequence[Piece]:
        return pieces_of(message)

    async def send(self, address: Address, piece: Piece, key: str) -> None:
        """A refusal shows nothing, so a mended piece can follow at once. Each mending is made once at most."""
        place, moved = _place(address), False
        if number := address.route.get("reply_to"):
            place["reply_parameters"] = {"message_id": number, "allow_sending_without_reply": True}
        seconds = _seconds_for(len(piece.file.data) if piece.file else 0)
        while True:
            try:
                await self._call(piece.method, {**place, **piece.fields}, files=piece.files, seconds=seconds)
                return
            except Refused as error:
                if error.moved_to and not moved:
                    place, moved = {"chat_id": error.moved_to}, True
                elif error.status == 400 and piece.entities and "entit" in str(error).lower():
                    piece = piece.plain()
                elif error.status in (400, 413) and piece.as_photo:
                    piece = replace(piece, as_photo=False)
                else:
                    raise

    async def check(self) -> str:
        self._bot = None
        bot = await self._me()
        if trouble := await self._webhook_in_the_way():
            raise PlatformError(trouble)
        return f"The token is that of @{one_line(bot.username, 64)}."

    def pause(self, address: Address) -> float:
        return 3 if address.chat.startswith("-") else 1

    def address_of(self, chat: str, known: Address | None) -> Address:
        if not re.fullmatch(self.chat_pattern, chat):
            raise PlatformError(f"A chat on Telegram is a number, such as {self.chat_example}. /whoami shows it.")
        chat, _, topic = chat.partition(TOPIC)
        return Address(chat, {"topic": int(topic)} if topic else {})

    def aside(self, sender: str, said: Incoming | None) -> Address | None:
        return Address(sender) if sender.isdecimal() else None

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        if not attachment.reference:
            raise PlatformError("It has no file that a bot can fetch.")
        most_bytes = min(most_bytes, MOST_DOWNLOAD_BYTES)
        if (attachment.size or 0) > most_bytes:
            raise too_large(most_bytes)
        path = ""
        with suppress(Malformed):
            path = (await self._call("getFile", {"file_id": attachment.reference}))["file_path"].text
        if {"", ".", ".."} & set(path.split("/")):
            raise PlatformError("Telegram gave no path to fetch it from. A server run with --local gives none.")
        url, seconds = await self._url("file/bot", quote(path)), _seconds_for(attachment.size or most_bytes)
        response = await self.link.request("GET", url, seconds=seconds, most_bytes=most_bytes)
        if not response.is_success:
            raise self.link.failure(response)
        return response.content

    async def typing(self, message: Incoming) -> None:
        await self._call("sendChatAction", {**_place(message.address), "action": "typing"})

    async def clicked(self, click: Incoming, text: str, *, closed: bool) -> bool:
        route, shown = click.address.route, utf16_length(text) <= _MOST_NOTICE
        try:
            await self._call("answerCallbackQuery", {"callback_query_id": route["query"], "text": text * shown})
        except PlatformError:  # such as for a click from before a restart, which is too old for a notice
            shown = False
        if closed:
            buttons = {"chat_id": click.address.chat, "message_id": route["buttons_of"]}
            with suppress(PlatformError):
                await self._call("editMessageReplyMarkup", {**buttons, "reply_markup": {"inline_keyboard": []}})
        return shown

    async def list_commands(self, commands: Mapping[str, str]) -> None:
        menu = [{"command": name, "description": said} for name, said in commands.items()]
        await self._call("setMyCommands", {"commands": menu})

    async def _me(self) -> Bot:
        """Asked anew if the token has become another bot's, which a reference can without a change of settings."""
        bot_id = (await self._token()).partition(":")[0]
        if self._bot is None or self._bot.id != bot_id:
            try:
                self._bot = Bot(bot_id, (await self._call("getMe", {}))["username"].id)
            except Malformed:
                raise TryAgain("Telegram's answer does not name the bot.") from None
        return self._bot

    async def _webhook_in_the_way(self) -> str | None:
        """It is not deleted, since it may be another program's. Its path may be a secret."""
        url, host = "", None
        with suppress(Malformed, ValueError):
            url = (await self._call("getWebhookInfo", {}))["url"].text
            host = urlsplit(url).hostname
        if not url:
            return None
        return (
            f"The bot has a webhook at {one_line(host or 'another server', 100)}, so Telegram refuses polls (409). "
            "Remove it with the Bot API's deleteWebhook, or use another bot."
        )

    async def _token(self) -> str:
        if not _TOKEN.fullmatch(token := await self.link.secret("bot_token")):
            raise Unauthorized("bot_token is not a bot's token. @BotFather gives one: digits, a colon and letters.")
        return token

    async def _url(self, prefix: str, path: str) -> str:
        return f"{(await self.link.setting('api_url', API_URL)).rstrip('/')}/{prefix}{await self._token()}/{path}"

    async def _call(
        self,
        method: str,
        fields: Mapping[str, Any],
        *,
        files: Mapping[str, tuple[str, bytes]] | None = None,
        seconds: float = _CALL_SECONDS,
    ) -> Payload:
        body: dict[str, Any] = {"json": fields}
        if files:
            form = {name: value if isinstance(value, str) else json.dumps(value) for name, value in fields.items()}
            body = {"data": form, "files": files}
        url = await self._url("bot", method)
        response = await self.link.request("POST", url, seconds=seconds, most_bytes=_MOST_ANSWER_BYTES, **body)
        answer = Payload.lenient(response.content)
        if not response.is_success:
            raise self._failure(response, answer)
        if answer["ok"].value is not True:
            raise TryAgain("The answer is not the Bot API's. Check api_url and any proxy.", unsure=True)
        return answer["result"]

    def _failure(self, response: "httpx.Response", answer: Payload) -> PlatformError:
        status, said, after, moved_to = response.status_code, "", None, None
        with suppress(Malformed):
            said, parameters = answer["description"].text, answer["parameters"]
            after = parameters["retry_after"].number
            moved_to = whole(parameters["migrate_to_chat_id"]) if parameters["migrate_to_chat_id"] else None
        error = self.link.failure(response, f"{said.rstrip('.')}." if said else "", after=after)
        if status == 404:  # what a token of the wrong shape gets
            return Unauthorized(f"{error} Check bot_token and api_url.")
        if isinstance(error, TryAgain):
            return error
        remedy = next((remedy for cause, remedy in _REMEDIES.items() if cause in said), "")
        return Refused(f"{error} {remedy}".strip(), status, moved_to)


def _place(address: Address) -> dict[str, Any]:
    topic = address.route.get("topic")
    return {"chat_id": address.chat, **({"message_thread_id": topic} if topic else {})}


def _seconds_for(size: int) -> float:
    return _CALL_SECONDS + size / _SLOWEST_BYTES_A_SECOND
