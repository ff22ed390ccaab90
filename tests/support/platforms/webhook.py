"""A program that talks to the generic webhook. The Standard Webhooks library signs and verifies for it."""

import base64
import json
from datetime import UTC, datetime

import standardwebhooks

from support.platforms.standin import Answer, Event, Shown, StandIn

SECRET = "whsec_" + base64.b64encode(b"a key for the webhook stand-in!!").decode()


class Webhook(StandIn):
    provider = "webhook"
    senders = ("ana", "ben", "cai")
    secrets = (SECRET,)
    verifying_key = "secret"

    def config(self):
        return {"secret": SECRET, "callback_url": f"{self.url}/replies"}

    def serve(self, request):
        body = standardwebhooks.Webhook(SECRET).verify(request.body, request.headers)
        file = body.get("file") and (body["file"]["name"], base64.b64decode(body["file"]["data"]))
        labels = [button["label"] for button in body["buttons"]]
        return self.show(Shown(body.get("to", "group"), body["text"], labels, file, raw=body), Answer(204))

    def message(self, sender, text, *, group=False, mention=True, **fields):
        body = {"sender": sender, "text": text, **({"conversation": "room"} if group else {}), **fields}
        return Event(sender, json.dumps(body).encode(), {"id": f"msg_{next(self.numbers)}"})

    def click(self, sender, shown, label):
        return self.message(sender, shown.raw["buttons"][shown.buttons.index(label)]["command"])

    def headers(self, event, *, forged=False, at=None):
        at, signer = at or datetime.now(UTC), standardwebhooks.Webhook(b"another key" if forged else SECRET)
        return {
            "webhook-id": event.extra["id"],
            "webhook-timestamp": str(int(at.timestamp())),
            "webhook-signature": signer.sign(event.extra["id"], at, event.body.decode()),
        }
