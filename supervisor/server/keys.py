"""The keys of the sessions that clients keep, over HTTP and over the WebSocket."""

import hashlib

from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.sessions.stored import LONGEST_KEY

LONGEST_NAME = 1024

_PREFIX = "api:"


def session_key(user: str | None, session: str | None) -> str | None:
    """`api:USER:SESSION`, or None if both are empty. No two pairs share a key. Raises Refusal."""
    if not (user or session):
        return None
    pair = f"{_escaped(user or '', 'user')}:{_escaped(session or '', 'session_id')}"
    if len(_PREFIX + pair) > LONGEST_KEY:
        pair = hashlib.sha256(pair.encode()).hexdigest()  # it has no colon, so it is no other pair's
    return _PREFIX + pair


def _escaped(name: str, param: str) -> str:
    if len(name) > LONGEST_NAME:
        raise Refusal(400, "invalid_value", f"{param} can have {LONGEST_NAME} characters at most.", param=param)
    return "".join(
        character
        if character.isprintable() and character not in "%: "
        else "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogatepass"))
        for character in name
    )
