"""Microsoft's login server, key server and Teams connector. PyJWT signs, as no SDK makes the connector's tokens."""

import json
import re
import time
from urllib.parse import unquote
from xml.etree import ElementTree

import jwt

from support.platforms.signing import jwk, private_key
from support.platforms.standin import Answer, Event, Shown, StandIn

APP = "0a0a0a0a-0000-4000-8000-00000000000a"
TENANT = "7e7e7e7e-0000-4000-8000-00000000007e"
PASSWORD = "teams~client.secret-value"
TOKEN = "teams-access-token"
BOT = f"28:{APP}"
CHANNEL = "19:general@thread.tacv2"
GROUP = "19:friends@thread.v2"
STYLES = {"strong", "em", "strike", "code", "pre", "blockquote", "br"}


def error(status, code, message=""):
    return Answer(status, {"error": {"code": code, "message": message or code}})


class Teams(StandIn):
    provider = "msteams"
    senders = tuple(f"{TENANT}:00000000-0000-4000-8000-00000000000{number}" for number in (1, 2, 3))
    secrets = (PASSWORD, TOKEN)
    verifying_key = "app_id"
    hostile_text = "<at>General</at> <a href='https://example.org'>here</a> &lt;at&gt;"

    def __init__(self):
        super().__init__()
        self.keys = [jwk("platform", endorsements=["msteams", "skype"])]
        self.keys_answer = self.login_answer = None
        self.tenant = TENANT
        self.lifetime = 3599
        self.tokens = []
        self.typing = []
        self.files = {}

    def config(self):
        urls = {"api_url": self.url, "login_url": self.url, "jwks_url": f"{self.url}/openidconfiguration"}
        return {"app_id": APP, "app_password": PASSWORD, "tenant_id": TENANT, **urls}

    def target(self, sender):
        return f"a:{sender.replace(':', '/')}"

    def serve(self, request):
        if request.path == "/openidconfiguration":
            return self.keys_answer or Answer(200, {"jwks_uri": f"{self.url}/keys"})
        if request.path == "/keys":
            return Answer(200, {"keys": self.keys})
        if request.path.endswith("/oauth2/v2.0/token"):
            return self.login_answer or self._log_in(request)
        if request.path.startswith("/sharepoint/"):
            if "authorization" in request.headers:
                return self.refuse("the bot's token went to SharePoint", Answer(401))
            return Answer(200, self.files[request.path])
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            return Answer(401, {"message": "Authorization has been denied for this request."})
        if request.path.startswith("/emea/v3/attachments/"):
            return Answer(200, self.files[request.path])
        found = re.fullmatch("/emea/v3/conversations/([^/]+)/activities(?:/([^/]+))?", request.path)
        return self._activity(request, unquote(found[1]), found[2])

    def _log_in(self, request):
        form = request.form
        assert (form["grant_type"], form["scope"]) == ("client_credentials", "https://api.botframework.com/.default")
        if request.path.split("/")[1] != self.tenant:
            return Answer(400, {"error": "unauthorized_client", "error_description": "AADSTS700016: No such app."})
        if (form["client_id"], form["client_secret"]) != (APP, PASSWORD):
            return Answer(401, {"error": "invalid_client", "error_description": "AADSTS7000215: Invalid secret."})
        self.tokens.append(token := f"{TOKEN}-{next(self.numbers)}")
        return Answer(200, {"token_type": "Bearer", "expires_in": self.lifetime, "access_token": token})

    def _activity(self, request, conversation, replaced):
        activity = request.json
        if len(json.dumps(activity, ensure_ascii=False).encode("utf-16-le")) > 40_000:
            return self.refuse("too large", error(413, "MessageSizeTooBig"))
        if activity["type"] == "typing":
            self.typing.append(conversation)
            return Answer(202)
        assert (activity["type"], activity["textFormat"]) == ("message", "xml")
        page = ElementTree.fromstring(f"<p>{activity['text'].replace('<br/>', chr(10))}</p>")
        text = "".join(page.itertext()).replace("\xa0", " ")
        if request.method == "PUT":
            (card,) = [shown for shown in self.shown if shown.raw["id"] == replaced]
            assert card.raw["conversation"] == conversation
            card.raw["closed"] = True
            self.notes.append(text)
            return Answer(200, {"id": replaced})
        rows = [row["actions"] for card in activity.get("attachments", []) for row in card["content"]["body"]]
        assert all(len(row) <= 6 for row in rows)
        actions, number = [action for row in rows for action in row], str(next(self.numbers))
        live = [node.tag for node in page.iterfind(".//*") if node.tag not in STYLES] + activity.get("entities", [])
        readers = conversation[2:].replace("/", ":") if conversation.startswith("a:") else "group"
        raw = {**activity, "id": number, "conversation": conversation, "actions": actions}
        shown = Shown(readers, text, [action["title"] for action in actions], live=live, raw=raw)
        return self.show(shown, Answer(201, {"id": number}))

    def too_many_requests(self, seconds):
        return Answer(429, error(429, "Throttled").body, {"Retry-After": str(seconds)})

    def message(self, sender, text, *, group=False, mention=True, conversation=None, **fields):
        tenant, user = sender.split(":")
        conversation = conversation or (f"{CHANNEL};messageid=1" if group else self.target(sender))
        kind = "personal" if conversation.startswith("a:") else "channel" if ";" in conversation else "groupChat"
        activity = {
            "type": "message",
            "id": str(next(self.numbers)),
            "channelId": "msteams",
            "serviceUrl": f"{self.url}/emea/",
            "from": {"id": f"29:{user}", "name": "A user", "aadObjectId": user},
            "recipient": {"id": BOT, "name": "Pepe"},
            "conversation": {"id": conversation, "conversationType": kind, "tenantId": tenant},
            "channelData": {"tenant": {"id": tenant}},
            "text": text,
        }
        if group and mention:
            activity["text"] = f"<at>Pepe</at>&nbsp;{text}\n"
            activity["entities"] = [{"type": "mention", "text": "<at>Pepe</at>", "mentioned": activity["recipient"]}]
        activity |= fields
        return Event(sender, json.dumps(activity).encode(), {"service": activity["serviceUrl"]})

    def click(self, sender, shown, label):
        data = shown.raw["actions"][shown.buttons.index(label)]["data"]
        return self.message(sender, None, conversation=shown.raw["conversation"], value=data, replyToId=shown.raw["id"])

    def headers(self, event, *, forged=False, key="platform", kid=None, **changes):
        now = int(time.time())
        claims = {"iss": "https://api.botframework.com", "aud": APP, "nbf": now, "exp": now + 3600}
        claims |= {"serviceurl": event.extra["service"], **changes}
        claims = {name: value for name, value in claims.items() if value is not None}
        token = jwt.encode(claims, private_key("other" if forged else key), "RS256", {"kid": kid or key})
        return {"Authorization": f"Bearer {token}"}
