"""Getting a key by signing in to OpenRouter: OAuth with PKCE, where the user pastes the code that the page shows.

With no callback, nothing listens here, and the browser may be on another machine.
"""

import asyncio
import base64
import hashlib
import json
import re
from contextlib import suppress
from dataclasses import replace
from secrets import token_urlsafe
from urllib.parse import urlencode

from pepe.protocol.text import one_line, well_formed
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.endpoint import endpoint_of
from pepe.supervisor.models.errors import ModelError
from pepe.supervisor.models.faults import Fault
from pepe.supervisor.models.lenient import as_object, as_text
from pepe.supervisor.models.transport import Transport

_SECONDS = 20
_REPLY_BYTES = 65_536
# Narrow, so that a server cannot hand us a reference such as `exec:…` as the key.
_KEY = re.compile(r"[A-Za-z0-9._-]{8,1024}")


class SignIn:
    """One attempt. A code is of no use without its verifier, which leaves this process only in the exchange."""

    def __init__(self, connection: Connection, secrets: Secrets) -> None:
        keyless = replace(connection, entry=connection.entry.model_copy(update={"api_key": None}))
        self._name, self._secrets = connection.name, secrets
        self._endpoint = asyncio.run(endpoint_of(keyless, secrets))
        self._verifier = token_urlsafe(48)
        secrets.learn(self._verifier)

    @property
    def page(self) -> str:
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self._verifier.encode()).digest()).rstrip(b"=")
        query = urlencode({"code_challenge": challenge, "code_challenge_method": "S256", "key_label": "Pepe"})
        return self._endpoint.base._replace(path="/auth", query=query).geturl()

    def key_for(self, code: str) -> str:
        """Raises ModelError."""
        try:
            reply = asyncio.run(self._exchange(code))
        except TimeoutError:
            raise ModelError(self._name, f"no key came in {_SECONDS} s") from None
        except Fault as fault:
            raise ModelError(self._name, one_line(well_formed(self._secrets.mask(fault.reason)))) from None
        with suppress(ValueError, RecursionError):
            if _KEY.fullmatch(key := as_text(as_object(json.loads(reply)).get("key"))):
                self._secrets.learn(key)
                return key
        raise ModelError(self._name, "its answer holds no key")

    async def _exchange(self, code: str) -> bytes:
        body = json.dumps({"code": code, "code_verifier": self._verifier, "code_challenge_method": "S256"}).encode()
        transport, reply = Transport(), b""
        try:
            async with asyncio.timeout(_SECONDS), transport.open(self._endpoint, "/auth/keys", body) as chunks:
                async for chunk in chunks:
                    if len(reply := reply + chunk) > _REPLY_BYTES:
                        break
        finally:
            await transport.close()
        return reply
