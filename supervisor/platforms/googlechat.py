"""Google Chat, for a Chat app with an HTTP endpoint, whether or not it is built as a Workspace add-on."""

import asyncio
import html
import re
import time
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pepe.supervisor.platforms import googlechat_events as events
from pepe.supervisor.platforms.access_token import AccessToken, Grant, granted
from pepe.supervisor.platforms.adapter import Adapter, Setting
from pepe.supervisor.platforms.errors import Malformed, PlatformError, TryAgain, Unauthorized, Unverified
from pepe.supervisor.platforms.googlechat_text import texts_of
from pepe.supervisor.platforms.messages import Address, Attachment, Button, Hook, Incoming, Outgoing, Parsed, Response
from pepe.supervisor.platforms.payloads import Payload
from pepe.supervisor.platforms.published_keys import PublishedKeys
from pepe.supervisor.platforms.transfers import TRANSFER_SECONDS

if TYPE_CHECKING:
    from pepe.supervisor.platforms.link import Link

_CHAT = "chat@system.gserviceaccount.com"
_CHAT_KEYS = f"https://www.googleapis.com/service_accounts/v1/jwk/{_CHAT}"
_GOOGLE = ("https://accounts.google.com", "accounts.google.com")
_GOOGLE_KEYS = "https://www.googleapis.com/oauth2/v3/certs"
_API = "https://chat.googleapis.com"
_LOGIN = "https://oauth2.googleapis.com/token"
_SCOPE = "https://www.googleapis.com/auth/chat.bot"
_ASSERTION_SECONDS = 3600
_NO_KEY_FILE = "service_account is not a service account's JSON key. Give the downloaded file as file:PATH."


class GoogleChat(Adapter):
    title = "Google Chat"
    settings = (
        Setting("project_number", "The number of the app's Google Cloud project."),
        Setting("service_account", "A service account's JSON key, as file:PATH.", required=False, secret=True),
        Setting("access_token", "A ready token, in place of service_account.", required=False, secret=True),
        Setting("endpoint_url", "The app's endpoint URL, for an add-on or if it is the audience.", required=False),
        Setting("api_url", "The Chat API, if not Google's.", required=False),
        Setting("login_url", "Where access tokens come from, if not from Google.", required=False),
        Setting("jwks_url", "The key set, if not Google's.", required=False),
    )
    sender_example = "users/112233445566778899000"
    sender_pattern = events.USER
    chat_example = "spaces/AAAAbCdEfGh"
    chat_pattern = f"(?:{events.SPACE}|{events.USER})"
    next_steps = (
        "In the Chat API's configuration, set the HTTP endpoint URL to {url}. For an add-on, or with that URL as the"
        " authentication audience, it is this channel's endpoint_url too."
    )
    sends_a_second = 50

    def __init__(self, link: "Link") -> None:
        super().__init__(link)
        self._keys = PublishedKeys(link, _GOOGLE_KEYS if link.has("endpoint_url") else _CHAT_KEYS)
        self._token = AccessToken(link, self._log_in)

    async def verify(self, hook: Hook) -> None:
        project = await self._project()
        if not self.link.has("endpoint_url"):
            try:
                await self._keys.verify(hook, [_CHAT], project)
            except Unverified as error:
                raise Unverified(
                    f"{error} An add-on, or an app whose audience is its URL, needs endpoint_url."
                ) from None
            return
        claims, _ = await self._keys.verify(hook, _GOOGLE, await self.link.setting("endpoint_url"))
        # Google gives anybody an ID token for any audience, so all rests on whose it is.
        senders = (_CHAT, f"service-{project}@gcp-sa-gsuiteaddons.iam.gserviceaccount.com")
        if claims.get("email") not in senders or claims.get("email_verified") is not True:
            raise Unverified("Its token is neither Google Chat's nor that of this project's add-on.")

    async def parse(self, hook: Hook) -> Parsed:
        message = events.read(Payload.of(hook.body))
        return Parsed([message] if message else [], Response.of({}))

    def pieces(self, address: Address, message: Outgoing) -> Sequence[Any]:
        texts = texts_of(message) or ([""] if message.buttons else [])
        return [(text, message.buttons if at == len(texts) else ()) for at, text in enumerate(texts, 1)]

    async def send(self, address: Address, piece: Any, key: str) -> None:
        text, buttons = piece
        body: dict[str, Any] = {"text": text, "markupSyntax": "MARKUP_SYNTAX_MARKDOWN"}
        query = {"requestId": str(uuid.UUID(key))}
        if buttons:
            # An add-on's click goes to the URL that is named here. Any other app's goes to its endpoint.
            function = await self.link.setting("endpoint_url", "answer")
            body |= _card({"buttonList": {"buttons": [_button(button, function) for button in buttons]}})
        if thread := address.route.get("thread"):
            body["thread"], query["messageReplyOption"] = {"name": thread}, "REPLY_MESSAGE_FALLBACK_TO_NEW_THREAD"
        if viewer := address.route.get("viewer"):
            body["privateMessageViewer"] = {"name": viewer}
        try:
            await self._call("POST", f"{await self._space(address.chat)}/messages", params=query, json=body)
        except TryAgain as error:
            error.unsure = False  # with its requestId, a repeat makes no second message
            raise

    async def check(self) -> str:
        project = await self._project()
        await self._call("GET", "spaces", params={"pageSize": 1})
        await self._keys.check()
        audience = "the endpoint URL" if self.link.has("endpoint_url") else f"project {project}"
        return f"The Chat API takes the credentials, and the signing keys were fetched. The audience is {audience}."

    def pause(self, address: Address) -> float:
        return 1

    def address_of(self, chat: str, known: Address | None) -> Address:
        if not re.fullmatch(self.chat_pattern, chat):
            raise PlatformError(f"A chat is named like {self.chat_example}, or like {self.sender_example}.")
        return Address(chat)

    def aside(self, sender: str, said: Incoming | None) -> Address | None:
        if said:
            return Address(said.address.chat, {**said.address.route, "viewer": sender})
        return Address(sender) if re.fullmatch(events.USER, sender) else None

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        if not all(part.strip(".") for part in attachment.reference.split("/")):
            raise PlatformError("A Chat app can fetch only uploaded files, and none in Drive.")
        path, limits = f"media/{quote(attachment.reference)}", {"most_bytes": most_bytes, "seconds": TRANSFER_SECONDS}
        return await self._call("GET", path, params={"alt": "media"}, **limits)

    async def clicked(self, click: Incoming, text: str, *, closed: bool) -> bool:
        if closed:
            outcome = _card({"textParagraph": {"text": html.escape(text, quote=False)}})
            await self._call("PATCH", click.address.route["card"], params={"updateMask": "cards_v2"}, json=outcome)
        return closed

    async def _call(self, method: str, path: str, **options: Any) -> bytes:
        api = (await self.link.setting("api_url", _API)).rstrip("/")
        return (await self._token.call(method, f"{api}/v1/{path}", **options)).content

    async def _space(self, chat: str) -> str:
        if re.fullmatch(events.SPACE, self.address_of(chat, None).chat):
            return chat
        try:
            found = await self._call("GET", "spaces:findDirectMessage", params={"name": chat})
            return events.named(Payload.of(found)["name"], events.SPACE)
        except TryAgain:
            raise
        except (PlatformError, Malformed) as error:
            raise PlatformError(f"The app has no direct chat with {chat}, who has to start one. {error}") from None

    async def _project(self) -> str:
        if not re.fullmatch("[0-9]+", project := await self.link.setting("project_number")):
            raise Unauthorized("project_number is not a number. Give the project's number, and not its ID.")
        return project

    async def _log_in(self) -> Grant:
        if not self.link.has("service_account"):
            if not self.link.has("access_token"):
                raise Unauthorized("The channel needs a service_account, or else an access_token.")
            return Grant(await self.link.secret("access_token"))
        assertion = await asyncio.to_thread(_assertion, await self.link.secret("service_account"))
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}
        url = await self.link.setting("login_url", _LOGIN)
        return await granted(self.link, url, form, "Check service_account, and this machine's clock.")


def _assertion(key_file: str) -> str:
    import jwt

    try:
        account, now = Payload.of(key_file), int(time.time())
        issuer, key_id = account["client_email"].id, account["private_key_id"].id
        claims = {"iss": issuer, "scope": _SCOPE, "aud": _LOGIN, "iat": now, "exp": now + _ASSERTION_SECONDS}
        return jwt.encode(claims, account["private_key"].text, "RS256", {"kid": key_id})
    except (Malformed, jwt.PyJWTError, ValueError, TypeError, AttributeError):
        raise Unauthorized(_NO_KEY_FILE) from None


def _card(widget: dict[str, Any]) -> dict[str, Any]:
    return {"cardsV2": [{"cardId": "answer", "card": {"sections": [{"widgets": [widget]}]}}]}


def _button(button: Button, function: str) -> dict[str, Any]:
    action = {"function": function, "parameters": [{"key": "command", "value": button.command}]}
    # Cards read some HTML, and whether a label is unescaped is not documented.
    return {"text": button.label.replace("<", "<\u200b"), "onClick": {"action": action}}
