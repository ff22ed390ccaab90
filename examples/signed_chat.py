# /// script
# [tool.pepe]
# secrets = { api_token = { header = "Authorization" } }
# ///
"""A channel for a chat service of your own, which signs its events and takes replies over HTTP.

The operator chooses the server, and so grants its host. docs/channel-plugins.md has the steps.
"""

import hmac
import json
import time

name = "signed_chat"
channel = {
    "secrets": {"signing_secret": "What the service signs its events with.", "api_token": "The bot's token."},
    "settings": {"api_url": "Where the service's API is."},
    "text_limit": 1000,
}


def verify(request, ctx):
    sent_at, signature = (request["headers"].get(key, "") for key in ("x-timestamp", "x-signature"))
    if not sent_at.isdecimal() or abs(time.time() - int(sent_at)) > 300:
        return False
    expected = ctx.hmac("signing_secret", f"{sent_at}.".encode() + request["body"]).hex()
    return hmac.compare_digest(signature.encode(), expected.encode())


def parse(request):
    event = json.loads(request["body"])
    if event["type"] == "ping":
        return {"response": {"json": {"pong": event["challenge"]}}}
    if event["type"] != "message" or event.get("from_bot"):
        return []
    message = {"id": event["id"], "sender": event["user"], "text": event["text"]}
    if "room" in event:
        message |= {"chat": event["room"], "thread": event.get("thread"), "mentioned": event.get("mentions_bot")}
    return [message]


def deliver(message, ctx):
    reply = ctx.http.post(
        f"{message['config']['api_url']}/messages",
        headers={"Authorization": f"Bearer {ctx.secret('api_token')}", "Idempotency-Key": message["key"]},
        json={"to": message["chat"], "thread": message["thread"], "text": message["text"]},
        timeout=15,
    )
    if reply.status_code in (401, 429) or reply.is_server_error:
        wait = reply.headers.get("Retry-After", "")
        return {"retry_after": int(wait) if wait.isdecimal() else 0}
    return None if reply.is_success else {"error": f"status {reply.status_code}: {reply.text}"}
