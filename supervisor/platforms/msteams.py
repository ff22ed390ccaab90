"""Microsoft Teams, through the Bot Framework's connector."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pepe.supervisor.platforms import msteams_activities as activities
from pepe.supervisor.platforms.access_token import AccessToken, Grant, granted
from pepe.supervisor.platforms.adapter import Adapter, Setting
from pepe.supervisor.platforms.errors import PlatformError, Unverified
from pepe.supervisor.platforms.messages import Address, Attachment, Hook, Incoming, Outgoing, Parsed
from pepe.supervisor.platforms.payloads import Payload
from pepe.supervisor.platforms.published_keys import PublishedKeys
from pepe.supervisor.platforms.transfers import TRANSFER_SECONDS

if TYPE_CHECKING:
    from pepe.supervisor.platforms.link import Link

_ISSUER = "https://api.botframework.com"
_METADATA = "https://login.botframework.com/v1/.well-known/openidconfiguration"
_LOGIN = "https://login.microsoftonline.com"
_MULTI_TENANT = "botframework.com"
_CHANNEL = "msteams"
_SERVICE_HOSTS = ("smba.trafficmanager.net", "*.botframework.com", "*.botframework.us")
_FILE_HOSTS = ("*.sharepoint.com",)
# Narrow enough that no two parsers can disagree about the host.
_URL = re.compile(r"(?P<origin>(?P<scheme>https?)://(?P<host>[A-Za-z0-9.-]+(?::[0-9]{1,5})?))(?:/[^\x00-\x1f]*)?")
_PRECONDITION_FAILED = 412


class Teams(Adapter):
    title = "Microsoft Teams"
    settings = (
        Setting("app_id", "The bot's Microsoft App ID."),
        Setting("app_password", "The value of a client secret of that app.", secret=True),
        Setting("tenant_id", "The app's tenant. Leave it out only for a multi-tenant bot.", required=False),
        Setting("service_hosts", "Further https hosts that replies may go to, with commas between.", required=False),
        Setting("api_url", "A connector other than Microsoft's that replies may go to.", required=False),
        Setting("login_url", "Where access tokens come from, if not from Microsoft.", required=False),
        Setting("jwks_url", "The OpenID metadata or key set, if not Microsoft's.", required=False),
    )
    sender_example = "TENANT_ID:USER_OBJECT_ID"
    sender_pattern = "[0-9a-f-]{36}:[0-9a-f-]{36}|[0-9]{1,2}:[!-~]{1,397}"
    chat_example = "19:abc123@thread.tacv2"
    next_steps = "In the Azure Bot's configuration, set the messaging endpoint to {url} and add the Teams channel."
    typing_seconds = 4
    sends_a_second = 50

    def __init__(self, link: "Link") -> None:
        super().__init__(link)
        self._keys = PublishedKeys(link, _METADATA)
        self._token = AccessToken(link, self._log_in)

    async def verify(self, hook: Hook) -> None:
        claims, key = await self._keys.verify(hook, [_ISSUER], await self.link.setting("app_id"))
        if key.endorsements and _CHANNEL not in key.endorsements:
            raise Unverified("Its token is signed with a key that is not endorsed for Teams.")
        activity = Payload.of(hook.body)
        # On the bot's other channels, such as Web Chat, a client chooses its own sender id.
        if activity["channelId"].text != _CHANNEL:
            raise Unverified("It comes from another of the bot's channels than Teams.")
        if (service := activity["serviceUrl"].text) != claims.get("serviceurl"):
            raise Unverified("Its serviceUrl is not the one in its token.")
        if not await self._is_service(service):
            raise Unverified("Its serviceUrl is not on an https host of Teams. If it is right, add to service_hosts.")

    async def parse(self, hook: Hook) -> Parsed:
        message = activities.read(Payload.of(hook.body))
        return Parsed([message] if message else [])

    def pieces(self, address: Address, message: Outgoing) -> Sequence[Any]:
        return activities.written(message)

    async def send(self, address: Address, piece: Any, key: str) -> None:
        await self._token.call("POST", await self._url(address), json=piece, passing=[_PRECONDITION_FAILED])

    async def check(self) -> str:
        await self._log_in()
        await self._keys.check()
        kind = "single-tenant" if self.link.has("tenant_id") else "multi-tenant"
        return f"Logged in as the {kind} bot {await self.link.setting('app_id')}, and fetched the signing keys."

    def pause(self, address: Address) -> float:
        return 0.5  # 60 in 30 s

    def address_of(self, chat: str, known: Address | None) -> Address:
        if known is None:
            raise PlatformError("A Teams bot can write only to a chat that has written to it. Send it a message there.")
        return Address(chat, {"service": known.route["service"]})

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        kind, _, url = attachment.reference.partition(" ")
        limits: dict[str, Any] = {"most_bytes": most_bytes, "seconds": TRANSFER_SECONDS}
        if kind == activities.PICTURE and "/v3/attachments/" in url and await self._is_service(url):
            return (await self._token.call("GET", url, **limits)).content
        if not (kind == activities.FILE and await self._is_on(url, _FILE_HOSTS)):
            raise PlatformError("It is kept where the bot cannot fetch it.")
        # The link is its own credential, so the bot's token stays here.
        if not (response := await self.link.request("GET", url, **limits)).is_success:
            raise PlatformError(f"Its link gave status {response.status_code}. It may have expired.")
        return response.content

    async def typing(self, message: Incoming) -> None:
        if "thread" not in message.address.route:
            await self._token.call("POST", await self._url(message.address), json={"type": "typing"})

    async def clicked(self, click: Incoming, text: str, *, closed: bool) -> bool:
        if not (closed and (card := click.address.route.get("card"))):
            return False
        outcome = {**activities.written(Outgoing(text))[0], "id": card}
        await self._token.call("PUT", f"{await self._url(click.address)}/{_segment(card)}", json=outcome)
        return True

    async def _log_in(self) -> Grant:
        tenant = _segment(await self.link.setting("tenant_id", _MULTI_TENANT))
        url = f"{(await self.link.setting('login_url', _LOGIN)).rstrip('/')}/{tenant}/oauth2/v2.0/token"
        form = {
            "grant_type": "client_credentials",
            "client_id": await self.link.setting("app_id"),
            "client_secret": await self.link.secret("app_password"),
            "scope": f"{_ISSUER}/.default",
        }
        return await granted(self.link, url, form, "Check app_id, app_password and tenant_id.")

    async def _url(self, address: Address) -> str:
        if not await self._is_service(service := address.route.get("service", "")):
            raise PlatformError("The chat's service is not on an https host of Teams, or among service_hosts.")
        conversation = _segment(address.route.get("thread", address.chat))
        return f"{service.rstrip('/')}/v3/conversations/{conversation}/activities"

    async def _is_service(self, url: str) -> bool:
        named = (await self.link.setting("service_hosts", "")).lower().replace(",", " ").split()
        return await self._is_on(url, [*_SERVICE_HOSTS, *(host.removeprefix("https://").rstrip("/") for host in named)])

    async def _is_on(self, url: str, hosts: Sequence[str]) -> bool:
        if (found := _URL.fullmatch(url)) is None:
            return False
        if (own := _URL.fullmatch(await self.link.setting("api_url", ""))) and own["origin"] == found["origin"]:
            return True
        host = found["host"].lower().removesuffix(":443")
        listed = any(host.endswith(one[1:]) if one.startswith("*.") else host == one for one in hosts)
        return listed and found["scheme"] == "https"


def _segment(name: str) -> str:
    if not name.strip("."):
        raise PlatformError("An id cannot be made of dots alone.")
    return quote(name, safe="")
