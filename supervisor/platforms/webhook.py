"""The generic webhook: JSON both ways, signed as the Standard Webhooks specification says."""

import base64
import hmac
import json
import re
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pepe.protocol.limits import MIB
from pepe.supervisor.platforms.adapter import Adapter, Setting
from pepe.supervisor.platforms.errors import Malformed, PlatformError, Unauthorized, Unverified
from pepe.supervisor.platforms.messages import Address, Attachment, Hook, Incoming, Outgoing, Parsed, Response
from pepe.supervisor.platforms.payloads import Payload, check_timestamp, matches
from pepe.supervisor.platforms.transfers import too_large

_ENCODED = "whsec_"
_SHARED = "#"
_SHORTEST_KEY = 24


class Webhook(Adapter):
    title = "a webhook"
    settings = (
        Setting("secret", "The key that both sides sign with.", secret=True),
        Setting("callback_url", "Where replies are posted. Without it, each comes in the response.", required=False),
    )
    sender_example = chat_example = "customer-42"
    next_steps = "Post signed messages to {url}"
    asks = False
    file_bytes = 10 * MIB

    async def verify(self, hook: Hook) -> None:
        message_id, timestamp = (hook.headers.get(f"webhook-{name}", "") for name in ("id", "timestamp"))
        expected = await self._signature(message_id, timestamp, hook.body)
        if not (
            message_id and any(matches(one, expected) for one in hook.headers.get("webhook-signature", "").split())
        ):
            raise Unverified("Its webhook-signature is missing, or does not match its id, timestamp and body.")
        # With a full stop in the id, the same signed bytes could be read as another id, timestamp and body.
        if "." in message_id:
            raise Unverified("Its webhook-id has a full stop in it.")
        check_timestamp(timestamp)

    async def parse(self, hook: Hook) -> Parsed:
        body = Payload.of(hook.body)
        sender, shared = body["sender"].id, body["conversation"].value is not None
        if sender.startswith(_SHARED):
            raise Malformed(f"sender cannot begin with {_SHARED}.")
        reply = body["reply"].text or ("callback" if self.link.has("callback_url") else "response")
        if reply != "response" and not (reply == "callback" and self.link.has("callback_url")):
            raise Malformed('reply is "response", or "callback" if the channel has a callback_url.')
        attachments = [_attachment(item) for item in body["attachments"].items]
        if not (body["text"].text.strip() or attachments):
            raise Malformed("text is missing.")
        chat, message_id = _SHARED + body["conversation"].id if shared else sender, hook.headers["webhook-id"]
        message = Incoming(
            message_id,
            chat,
            sender,
            Address(chat, {"reply_to": message_id}),
            body["text"].text,
            body["sender_name"].text,
            direct=not shared,
            mentioned=True,
            attachments=attachments,
            inline=reply == "response",
        )
        refused = Response.of({"error": {"code": "sender_not_allowed", "message": "This sender is not allowed."}}, 403)
        return Parsed([message], Response.of({"status": "accepted"}), refused)

    def respond(self, reply: str | None) -> Response:
        if reply is None:
            return Response.of({"status": "pending"}, 202)
        return Response.of({"status": "answered", "text": reply})

    def pieces(self, address: Address, message: Outgoing) -> Sequence[Any]:
        to = {"conversation": address.chat[1:]} if address.chat.startswith(_SHARED) else {"to": address.chat}
        body = {**to, **address.route, "text": message.text, "buttons": [asdict(button) for button in message.buttons]}
        if message.file:
            body["file"] = {"name": message.file.name, "data": base64.b64encode(message.file.data).decode()}
        return [json.dumps(body).encode()]

    async def send(self, address: Address, piece: Any, key: str) -> None:
        self._require_callback()
        timestamp = str(int(time.time()))
        headers = {
            "Content-Type": "application/json",
            "webhook-id": key,
            "webhook-timestamp": timestamp,
            "webhook-signature": await self._signature(key, timestamp, piece),
        }
        url = await self.link.setting("callback_url")
        response = await self.link.request("POST", url, content=piece, headers=headers)
        if not response.is_success:
            raise self.link.failure(response)

    async def check(self) -> str:
        short = len(await self._key()) < _SHORTEST_KEY
        url = await self.link.setting("callback_url", "")
        if url and not re.match(r"https?://[^/\s]", url, re.IGNORECASE):
            raise PlatformError("callback_url is not a URL that begins with http:// or https://.")
        advice = f", but is easy to guess: use {_SHORTEST_KEY} random bytes or more" if short else ""
        return f"The secret is set{advice}. Replies go {'to the callback' if url else 'in responses'}."

    def address_of(self, chat: str, known: Address | None) -> Address:
        self._require_callback()
        return Address(chat)

    def aside(self, sender: str, said: Incoming | None) -> Address | None:
        return Address(sender) if self.link.has("callback_url") else None

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        if len(data := base64.b64decode(attachment.reference)) > most_bytes:
            raise too_large(most_bytes)
        return data

    def _require_callback(self) -> None:
        if not self.link.has("callback_url"):
            raise PlatformError("The channel has no callback_url, so it can only answer in a response.")

    async def _key(self) -> bytes:
        if not (secret := await self.link.secret("secret")).startswith(_ENCODED):
            return secret.encode()
        encoded = secret.removeprefix(_ENCODED).rstrip("=")
        try:
            key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except ValueError:
            key = b""
        if not key:
            raise Unauthorized(f"The secret begins with {_ENCODED}, and the rest is not base64.")
        return key

    async def _signature(self, message_id: str, timestamp: str, body: bytes) -> str:
        signed = f"{message_id}.{timestamp}.".encode("latin-1") + body
        return f"v1,{base64.b64encode(hmac.digest(await self._key(), signed, 'sha256')).decode()}"


def _attachment(item: Payload) -> Attachment:
    try:
        size = len(base64.b64decode(item["data"].text, validate=True))
    except ValueError:
        raise Malformed("An attachment's data is not base64.") from None
    return Attachment(item["data"].text, item["name"].text, item["media_type"].text, size)
