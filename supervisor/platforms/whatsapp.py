"""WhatsApp, through Meta's Cloud API."""

import hmac
import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pepe.protocol.limits import MIB
from pepe.protocol.text import one_line
from pepe.supervisor.config.channel_schema import plain_id
from pepe.supervisor.platforms import whatsapp_events, whatsapp_messages
from pepe.supervisor.platforms.adapter import Adapter, Setting
from pepe.supervisor.platforms.errors import Malformed, PlatformError, TryAgain, Unauthorized, Unverified
from pepe.supervisor.platforms.messages import Address, Attachment, Hook, Incoming, Outgoing, Parsed, Response
from pepe.supervisor.platforms.payloads import Payload, matches
from pepe.supervisor.platforms.transfers import TRANSFER_SECONDS, checked_url, repeatable, too_large

if TYPE_CHECKING:
    import httpx

API_URL = "https://graph.facebook.com/v25.0"
_MEDIA_HOSTS = ("lookaside.fbsbx.com",)
_PRODUCT = {"messaging_product": "whatsapp"}
_BAD_TOKEN = (0, 3, 10, 190, *range(200, 300))
WAITS: dict[int, float | None] = {
    2: None,  # an outage
    4: 60,  # the app's calls
    80007: 60,  # the business account's calls
    130429: 1,  # the number's throughput
    131000: None,  # an unknown fault
    131016: None,  # an outage
    131048: 600,  # the number is held back for spam
    131056: 6,  # too many to one recipient
    131057: 60,  # maintenance
    133004: None,  # an outage
}
"""The codes that pass, with the least seconds to wait. Most come with status 400, and none with Retry-After."""
_REMEDIES = {
    131047: "The 24-hour window is closed: WhatsApp delivers only to someone who wrote to this number in the last "
    "24 hours. Ask them to write first.",
    131030: "A test number reaches only the recipients that are listed under the app's API Setup.",
    131026: "The recipient may not be on WhatsApp.",
}

log = logging.getLogger("pepe.server")


class WhatsApp(Adapter):
    title = "WhatsApp"
    settings = (
        Setting("phone_number_id", "The Phone number ID under API Setup, which is not the phone number."),
        Setting("access_token", "A system user's token, with whatsapp_business_messaging.", secret=True),
        Setting("app_secret", "The App secret, under the app's basic settings.", secret=True),
        Setting("verify_token", "Any text of your choice, which you give Meta with the callback URL.", secret=True),
        Setting("api_url", f"The Graph API with its version, if it is not {API_URL}.", required=False),
    )
    sender_example = chat_example = "15551234567"
    sender_pattern = chat_pattern = r"\+?[0-9]{5,20}|[A-Z]{2}\.[A-Za-z0-9.]{1,132}"
    next_steps = "In the Meta app, give {url} as the callback URL, with the verify token, and subscribe to `messages`."
    file_bytes = 50 * MIB
    typing_seconds = 20
    sends_a_second = 80

    async def handshake(self, hook: Hook) -> Response:
        known = matches(hook.query.get("hub.verify_token", ""), await self.link.secret("verify_token"))
        if not (known and hook.query.get("hub.mode") == "subscribe"):
            raise Unverified("It is no subscription, or its hub.verify_token is not the channel's verify_token.")
        return Response(200, hook.query.get("hub.challenge", ""))

    async def verify(self, hook: Hook) -> None:
        digest = hmac.digest((await self.link.secret("app_secret")).encode(), hook.body, "sha256")
        if not matches(hook.headers.get("x-hub-signature-256", ""), f"sha256={digest.hex()}"):
            raise Unverified("Its X-Hub-Signature-256 is missing, or was not made with the channel's app_secret.")

    async def parse(self, hook: Hook) -> Parsed:
        changes = whatsapp_events.changes_for(await self._number(), Payload.of(hook.body))
        # A closed window is mostly reported here, after the API has taken the message.
        for error in whatsapp_events.failures_in(changes):
            said = {"project": self.link.channel.project.name, "channel": self.link.channel.name}
            log.warning("message not sent", extra={**said, "detail": self._worded(error), "outcome": "failed"})
        return Parsed(whatsapp_events.messages_in(changes))

    def pieces(self, address: Address, message: Outgoing) -> Sequence[Any]:
        return whatsapp_messages.bodies(message)

    async def send(self, address: Address, piece: Any, key: str) -> None:
        number, body, chat = await self._number(), dict(piece), plain_id("whatsapp", address.chat)
        if upload := body.pop("upload", None):
            form = {"data": {**_PRODUCT, "type": upload[2]}, "files": {"file": upload}}
            with repeatable():
                stored = await self._call("POST", f"{number}/media", seconds=TRANSFER_SECONDS, **form)
            body[body["type"]] = {**body[body["type"]], "id": stored["id"].id}
        # Without the plus, Meta may put the business's own country code in front.
        to = {"to": f"+{chat}"} if chat.isdecimal() else {"recipient": chat}
        await self._call("POST", f"{number}/messages", json={**_PRODUCT, "recipient_type": "individual", **to, **body})

    async def check(self) -> str:
        for key in ("app_secret", "verify_token"):
            await self.link.secret(key)
        found = await self._call("GET", await self._number(), params={"fields": "display_phone_number,verified_name"})
        return one_line(f"The token reaches {found['display_phone_number'].value} ({found['verified_name'].value}).")

    def pause(self, address: Address) -> float:
        # One message in 6 s to a person is the lasting rate, but a burst of 45 may borrow from it.
        return 1

    def address_of(self, chat: str, known: Address | None) -> Address:
        return Address(plain_id("whatsapp", chat))

    def aside(self, sender: str, said: Incoming | None) -> Address | None:
        return self.address_of(sender, None)

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        if not re.fullmatch(r"[\w-]{1,200}", attachment.reference, re.ASCII):
            raise PlatformError("The attachment has no media id.")
        about = await self._call("GET", attachment.reference, params={"phone_number_id": await self._number()})
        if (size := str(about["file_size"].value)).isdecimal() and int(size) > most_bytes:
            raise too_large(most_bytes)
        url = checked_url(about["url"].text, _MEDIA_HOSTS, await self._api_url())
        response = await self.link.request(
            "GET", url, headers=await self._headers(), seconds=TRANSFER_SECONDS, most_bytes=most_bytes
        )
        if not response.is_success:
            raise self._refusal(response)
        return response.content

    async def typing(self, message: Incoming) -> None:
        if message.id.startswith("wamid."):  # a heartbeat answers no message
            body = {**_PRODUCT, "status": "read", "message_id": message.id, "typing_indicator": {"type": "text"}}
            await self._call("POST", f"{await self._number()}/messages", json=body)

    async def _number(self) -> str:
        if not re.fullmatch("[0-9]{1,30}", number := await self.link.setting("phone_number_id")):
            raise Unauthorized("phone_number_id is not all digits. It is the ID under API Setup, not the phone number.")
        return number

    async def _api_url(self) -> str:
        return (await self.link.setting("api_url", API_URL)).rstrip("/")

    async def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {await self.link.secret('access_token')}", "User-Agent": "pepe"}

    async def _call(self, method: str, path: str, **options: Any) -> Payload:
        url = f"{await self._api_url()}/{path}"
        response = await self.link.request(method, url, headers=await self._headers(), **options)
        if not response.is_success or (answer := Payload.lenient(response.content))["error"]:
            raise self._refusal(response)
        if not answer:
            raise TryAgain("What answered is not the Graph API. Check api_url and any proxy.", unsure=True)
        return answer

    def _refusal(self, response: "httpx.Response") -> PlatformError:
        """The code says what happened, whatever the status."""
        try:
            error = Payload.lenient(response.content)["error"]
            code, text = error["code"].number, self._worded(error)
        except Malformed:
            code = None
        plain = self.link.failure(response)
        if code is None:
            return plain
        if code in _BAD_TOKEN:
            return Unauthorized(f"{text} Check the channel's access_token and its permissions.")
        if code in WAITS or isinstance(plain, TryAgain):
            asked = plain.after if isinstance(plain, TryAgain) else None
            return TryAgain(text, after=asked or WAITS.get(int(code)))
        return PlatformError(text)

    def _worded(self, error: Payload) -> str:
        code = error["code"].number
        reason = error["error_data"]["details"].text or error["message"].text or error["title"].text
        reason = re.sub(r"https?://\S+", "…", one_line(self.link.services.secrets.mask(reason), 300))
        remedy = next((text for known, text in _REMEDIES.items() if known == code), reason)
        return f"WhatsApp reports error {code}. {remedy}".strip()
