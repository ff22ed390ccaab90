"""The chat service that examples/signed_chat.py is written for."""

import hmac
import json
import re
import time

from support.platforms.standin import Answer, Event, Shown, StandIn
from support.rig import EXAMPLES

SECRET, TOKEN = "what-the-service-signs-with", "the-token-of-the-bot"
CODE = (EXAMPLES / "signed_chat.py").read_text()


def install(rig, code=CODE, name="signed_chat", **grants):
    """With the grants for a stand-in on loopback."""
    rig.plugin(name, code)
    local = {"private_hosts": ["127.0.0.1"], "plain_http_hosts": ["127.0.0.1"], "timeout_ms": 30_000}
    rig.grant(name, **{**local, "secrets": {"api_token": {"header": "Authorization"}}, **grants})


class SignedChat(StandIn):
    provider = "signed_chat"
    senders = ("ana", "ben", "cai")
    secrets = (SECRET, TOKEN)
    verifying_key = "signing_secret"
    token = TOKEN

    def config(self):
        return {"signing_secret": SECRET, "api_token": self.token, "api_url": self.url}

    def serve(self, request):
        if request.headers.get("authorization") != f"Bearer {self.token}":
            return self.refuse("a wrong token", Answer(401))
        body = request.json
        if not 0 < len(body["text"].encode("utf-16-le")) <= 2000:
            return self.refuse("a text that is empty or too long", Answer(400))
        commands = dict(re.findall(r"^(.*): (/(?:approve|deny|choose) .*)$", body["text"], re.MULTILINE))
        readers = "group" if body["to"] == "room" else body["to"]
        return self.show(Shown(readers, body["text"], [*commands], raw={**body, "commands": commands}), Answer(204))

    def message(self, sender, text, *, group=False, mention=True, **fields):
        body = {"type": "message", "id": next(self.numbers), "user": sender, "text": text, **fields}
        return Event(sender, json.dumps(body | ({"room": "room", "mentions_bot": mention} if group else {})).encode())

    def click(self, sender, shown, label):
        return self.message(sender, shown.raw["commands"][label])

    def headers(self, event, *, forged=False, age=0):
        at, key = str(int(time.time()) - age), "another key" if forged else SECRET
        signature = hmac.new(key.encode(), f"{at}.".encode() + event.body, "sha256").hexdigest()
        return {"X-Timestamp": at, "X-Signature": signature}
