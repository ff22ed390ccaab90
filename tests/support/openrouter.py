"""A stand-in for OpenRouter's sign-in without a callback, and for a model behind it."""

import base64
import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx

from support.threaded import in_thread


def code_from(shown):
    """What a browser would show at the address in this text."""
    return httpx.get(re.search(r"http://\S+/auth\?\S+", shown)[0], trust_env=False).raise_for_status().json()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        if address.path != "/auth" or query.get("code_challenge_method") != "S256" or "callback_url" in query:
            return self._send(404, {})
        code = f"code-{len(self.server.challenges)}"
        self.server.challenges[code] = query["code_challenge"]
        return self._send(200, code)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.asked.append((self.path, self.headers["authorization"]))
        if self.path != "/api/v1/auth/keys":
            return self._send(200, {"choices": [{"message": {"content": "ready"}, "finish_reason": "stop"}]})
        proof = base64.urlsafe_b64encode(hashlib.sha256(body["code_verifier"].encode()).digest()).decode().rstrip("=")
        if body["code_challenge_method"] == "S256" and self.server.challenges.pop(body["code"], None) == proof:
            return self._send(200, {"key": self.server.key})
        return self._send(403, {"error": {"message": "Invalid code or code_verifier", "code": 403}})

    def _send(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def openrouter(key):
    """`asked` has the path and the Authorization header of each POST."""
    with in_thread(HTTPServer(("127.0.0.1", 0), _Handler)) as server:
        server.key, server.challenges, server.asked = key, {}, []
        server.base_url = f"http://127.0.0.1:{server.server_port}/api/v1"
        yield server
