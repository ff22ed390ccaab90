"""Discord, through interactions. A reply goes by the interaction's token while that lasts, and then as the bot."""

import asyncio
import json
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from pepe.protocol.limits import MIB
from pepe.protocol.text import one_line
from pepe.supervisor.platforms import discord_interactions
from pepe.supervisor.platforms.adapter import Adapter, Setting
from pepe.supervisor.platforms.discord_interactions import COMMANDS, EPHEMERAL, SNOWFLAKE
from pepe.supervisor.platforms.discord_markup import written
from pepe.supervisor.platforms.errors import PlatformError, TryAgain, Unauthorized, Unverified
from pepe.supervisor.platforms.messages import Address, Attachment, Button, File, Hook, Incoming, Outgoing, Parsed
from pepe.supervisor.platforms.payloads import Payload, check_timestamp
from pepe.supervisor.platforms.styled import Styled, utf16_length
from pepe.supervisor.platforms.transfers import TRANSFER_SECONDS, checked_url

if TYPE_CHECKING:
    import httpx

    from pepe.supervisor.platforms.link import Link

TOKEN_SECONDS = 15 * 60 - 10
ACKNOWLEDGED_SECONDS = 0.5
"""Discord knows a token only once it has our response, which a quick call can overtake."""
WAITING = "Waiting for an approval…"
_UNKNOWN_FOR_SECONDS = 10
_CHARACTERS, _LABEL, _ROW, _BUTTONS, _FOLLOW_UPS = 2000, 80, 5, 25, 5
_SUPPRESS_EMBEDS, _LOADING = 1 << 2, 1 << 7
_UNKNOWN_MESSAGE, _UNKNOWN_WEBHOOK, _NO_MORE_FOLLOW_UPS, _INVALID_TOKEN = 10008, 10015, 40094, 50027
_ORIGINAL = "/messages/@original"
_USER = "user:"
_FILE_HOSTS = ("cdn.discordapp.com", "media.discordapp.net")
_HEADERS = {"User-Agent": "DiscordBot (pepe, 1)"}
_EXPIRED = "Discord takes replies to a command for 15 minutes, and those are over."


class _Spent(PlatformError):
    """The interaction's token cannot carry this message."""


class _Deleted(_Spent):
    pass


@dataclass(frozen=True)
class _Piece:
    content: str
    first: bool = False
    buttons: Sequence[Button] = ()
    file: File | None = None


class Discord(Adapter):
    title = "Discord"
    settings = (
        Setting("application_id", "The application's id."),
        Setting("public_key", "The application's public key, in hex."),
        Setting("bot_token", "Registers the commands, and sends what no interaction can.", required=False, secret=True),
        Setting("api_url", "In place of Discord's API.", required=False),
    )
    sender_example = "123456789012345678"
    sender_pattern = SNOWFLAKE
    chat_example = "234567890123456789"
    chat_pattern = f"(?:{_USER})?{SNOWFLAKE}"
    next_steps = (
        "In Discord's developer portal, set the Interactions Endpoint URL to {url}\n"
        "With a bot_token, `pepe channel test` registers the slash commands."
    )
    file_bytes = 10 * MIB
    sends_a_second = 20  # of the 50 requests that a bot has; a direct message takes two

    def __init__(self, link: "Link") -> None:
        super().__init__(link)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._pauses: dict[str, float] = {}

    async def verify(self, hook: Hook) -> None:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        key, timestamp = await self._public_key(), hook.headers.get("x-signature-timestamp", "")
        try:
            signature = bytes.fromhex(hook.headers.get("x-signature-ed25519", ""))
            Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, timestamp.encode() + hook.body)
        except (InvalidSignature, ValueError):
            raise Unverified("Its X-Signature-Ed25519 is missing, or was not made with public_key's pair.") from None
        check_timestamp(timestamp)

    async def parse(self, hook: Hook) -> Parsed:
        return discord_interactions.read(Payload.of(hook.body))

    def pieces(self, address: Address, message: Outgoing) -> Sequence[Any]:
        links = message.markdown or not message.buttons  # a prompt's URL is shown as it is
        parts = Styled.of(message).split(_CHARACTERS, lambda it: utf16_length(written(it, links=links)) <= _CHARACTERS)
        texts, file, buttons = [written(part, links=links) for part in parts] or [""], message.file, message.buttons
        if address.route.get("capped") and len(texts) >= _FOLLOW_UPS and not (file or buttons):
            texts, file = texts[:1], File("reply.md", message.text.encode())
        pieces = [_Piece(text, first=not at) for at, text in enumerate(texts)]
        pieces[-1] = replace(pieces[-1], buttons=buttons[:_BUTTONS], file=file)
        more = (_Piece("…", buttons=buttons[at : at + _BUTTONS]) for at in range(_BUTTONS, len(buttons), _BUTTONS))
        return [*pieces, *more]

    async def send(self, address: Address, piece: Any, key: str) -> None:
        try:
            response = await self._reply(address.route, piece)
        except _Spent as spent:
            if not self.link.has("bot_token"):
                raise PlatformError(f"{spent} Set the channel's bot_token to send such messages.") from None
            response = await self._post(address, piece, key)
        if response.headers.get("x-ratelimit-remaining") == "0":
            with suppress(KeyError, ValueError):
                self._pauses[address.chat] = max(0, min(60, float(response.headers["x-ratelimit-reset-after"])))

    def pause(self, address: Address) -> float:
        """Discord publishes no figures for a route, and gives what is left in each answer."""
        return self._pauses.pop(address.chat, 0)

    async def check(self) -> str:
        key, application = await self._public_key(), await self._application()
        if not self.link.has("bot_token"):
            return (
                "The id and the key are well formed. Without a bot_token no slash command is registered, and nothing "
                "can be sent but within 15 minutes of a command."
            )
        found = Payload.lenient((await self._as_bot("GET", "/applications/@me")).content).value
        if (found.get("id"), found.get("verify_key")) != (application, key.lower()):
            raise PlatformError("application_id and public_key are not both those of the bot_token's application.")
        path = f"/applications/{application}/commands"
        listed = await self._as_bot("GET", f"{path}?with_localizations=true")
        try:
            held = listed.json()
            names = {command["name"] for command in held if command.get("type", 1) == 1}
        except (ValueError, TypeError, KeyError, AttributeError):
            raise PlatformError("Discord's list of commands cannot be read.") from None
        if missing := [command for command in COMMANDS if command["name"] not in names]:
            await self._as_bot("PUT", path, json=[*held, *missing])  # what is left out would be deleted
        added = ", ".join(f"/{command['name']}" for command in missing)
        said = f"Registered {added}." if missing else "Its commands are registered."
        return f"The application is {one_line(str(found.get('name')), 80)}. {said}"

    def address_of(self, chat: str, known: Address | None) -> Address:
        if not self.link.has("bot_token"):
            raise PlatformError("Without a bot_token, a Discord channel can only answer a command.")
        return Address(chat)

    def aside(self, sender: str, said: Incoming | None) -> Address | None:
        if said:
            return Address(said.address.chat, {**said.address.route, "private": sender})
        return Address(_USER + sender) if self.link.has("bot_token") else None

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        url = checked_url(attachment.reference, _FILE_HOSTS, await self._api())
        response = await self.link.request(
            "GET", url, seconds=TRANSFER_SECONDS, most_bytes=most_bytes, headers=_HEADERS
        )
        if not response.is_success:
            raise self.link.failure(response)
        return response.content

    async def dismiss(self, message: Incoming) -> None:
        await _acknowledged(route := message.address.route)
        async with self._locks.setdefault(route["token"], asyncio.Lock()):
            if _is_vacant(await self._original(route)):  # otherwise it holds a question or a file by now
                await self._by_token(route, "DELETE", _ORIGINAL)

    async def clicked(self, click: Incoming, text: str, *, closed: bool) -> bool:
        if closed:
            await _acknowledged(click.address.route)
            body = {"components": [], "allowed_mentions": {"parse": []}}
            await self._by_token(click.address.route, "PATCH", _ORIGINAL, json=body)
        return False

    async def _reply(self, route: Mapping[str, Any], piece: _Piece) -> "httpx.Response":
        """Discord is asked whether the deferred message is still vacant, so a restart changes nothing."""
        if "token" not in route:
            raise _Spent("It answers no command.")
        private = bool(route["private"])
        async with self._locks.setdefault(route["token"], asyncio.Lock()):
            try:
                if piece.first and not route["click"] and _is_vacant(original := await self._original(route)):
                    if not private or _flags(original) & EPHEMERAL:
                        return await self._by_token(route, "PATCH", _ORIGINAL, **_content(piece))
                    # A follow-up would take the deferred message's place, where everyone reads it.
                    await self._by_token(route, "PATCH", _ORIGINAL, **_content(_Piece(WAITING)))
            except _Deleted:
                if private:
                    raise
            return await self._by_token(route, "POST", "", **_content(piece, EPHEMERAL * private))

    async def _post(self, address: Address, piece: _Piece, key: str) -> "httpx.Response":
        chat = _USER + reader if (reader := address.route.get("private")) else address.chat
        if chat.startswith(_USER):
            opened = await self._as_bot("POST", "/users/@me/channels", json={"recipient_id": chat.removeprefix(_USER)})
            chat = str(Payload.lenient(opened.content).value.get("id"))
        if not re.fullmatch(SNOWFLAKE, chat):
            raise PlatformError("A Discord chat is a channel's id, or user: and a user's id.")
        content = _content(piece, nonce=key[:25], enforce_nonce=True)
        return await self._as_bot("POST", f"/channels/{chat}/messages", **content)

    async def _original(self, route: Mapping[str, Any]) -> Payload:
        original = Payload.lenient((await self._by_token(route, "GET", _ORIGINAL)).content)
        if not isinstance(original.value.get("content"), str):
            raise TryAgain("Discord's answer cannot be read.")
        return original

    async def _by_token(self, route: Mapping[str, Any], method: str, path: str, **content: Any) -> "httpx.Response":
        if (age := time.time() - route["at"]) > TOKEN_SECONDS:
            raise _Spent(_EXPIRED)
        url = f"{await self._api()}/webhooks/{await self._application()}/{route['token']}{path}"
        if (response := await self.link.request(method, url, headers=_HEADERS, **content)).is_success:
            return response
        code = Payload.lenient(response.content).value.get("code")
        if code == _UNKNOWN_WEBHOOK and age < _UNKNOWN_FOR_SECONDS:
            raise TryAgain("Discord does not know the interaction yet.")
        if code in (_UNKNOWN_WEBHOOK, _INVALID_TOKEN):
            raise _Spent("Discord no longer knows the interaction, or application_id is wrong.")
        if code == _NO_MORE_FOLLOW_UPS:
            raise _Spent("Discord takes no more follow-ups to this command.")
        if code == _UNKNOWN_MESSAGE:
            raise _Deleted("The command's message was deleted.")
        raise self._failure(response, route["token"])

    async def _as_bot(self, method: str, path: str, **content: Any) -> "httpx.Response":
        headers = {**_HEADERS, "Authorization": f"Bot {(token := await self.link.secret('bot_token'))}"}
        response = await self.link.request(method, await self._api() + path, headers=headers, **content)
        if not response.is_success:
            raise self._failure(response, token)
        return response

    def _failure(self, response: "httpx.Response", token: str) -> PlatformError:
        body = Payload.lenient(response.content).value
        after = seconds if isinstance(seconds := body.get("retry_after"), int | float) and 0 <= seconds < 1e6 else None
        return self.link.failure(response, str(body.get("message", "")).replace(token, "…"), after=after)

    async def _api(self) -> str:
        return (await self.link.setting("api_url", "https://discord.com/api/v10")).rstrip("/")

    async def _application(self) -> str:
        if not re.fullmatch(SNOWFLAKE, application := await self.link.setting("application_id")):
            raise Unauthorized("application_id is not a number. Copy it from the developer portal.")
        return application

    async def _public_key(self) -> str:
        if not re.fullmatch("[0-9a-fA-F]{64}", key := await self.link.setting("public_key")):
            raise Unauthorized("public_key is not 64 hex digits. Copy it from the developer portal.")
        return key


async def _acknowledged(route: Mapping[str, Any]) -> None:
    """For the calls that the outbox does not try again."""
    await asyncio.sleep(min(route["at"] + ACKNOWLEDGED_SECONDS - time.time(), ACKNOWLEDGED_SECONDS))


def _flags(message: Payload) -> int:
    return flags if isinstance(flags := message["flags"].value, int) else 0


def _is_vacant(original: Payload) -> bool:
    return bool(_flags(original) & _LOADING) or original["content"].text == WAITING


def _content(piece: _Piece, flags: int = 0, **fields: object) -> dict[str, Any]:
    buttons = [
        {"type": 2, "style": 2, "label": one_line(button.label, _LABEL) or "…", "custom_id": button.command}
        for button in piece.buttons
    ]
    body = {
        "content": piece.content,
        "allowed_mentions": {"parse": []},
        "flags": flags | _SUPPRESS_EMBEDS,
        "components": [{"type": 1, "components": buttons[at : at + _ROW]} for at in range(0, len(buttons), _ROW)],
        **fields,
    }
    if not piece.file:
        return {"json": body}
    body["attachments"] = [{"id": 0, "filename": piece.file.name}]
    return {"data": {"payload_json": json.dumps(body)}, "files": {"files[0]": (piece.file.name, piece.file.data)}}
