"""Which image URLs a client may give. The model's server fetches them, and may stand on the operator's network."""

import re

from pepe.supervisor.web.addresses import is_public, literal

_DATA = re.compile(r"data:image/[a-z0-9.+-]{1,20};base64,[A-Za-z0-9+/_\r\n-]++={0,2}\s{0,2}")
# No user, escape or backslash before the path: parsers disagree on the host of such a URL.
_WEB = re.compile(
    r"https?://(?:\[([0-9A-Fa-f:.]{2,45})\]|([A-Za-z0-9_.-]{1,254}))(?::[0-9]{1,5})?(?:[/?#][!#-;=?-~]{0,8192})?"
)
_PLAIN_IPV4 = re.compile(r"(?:(?:0|[1-9][0-9]{0,2})\.){3}(?:0|[1-9][0-9]{0,2})")
_PRIVATE_ENDINGS = ("localhost", "localdomain", "local", "internal", "lan", "home", "corp", "arpa", "svc")


def is_usable(url: str) -> bool:
    """A name is not resolved, since the provider would get an answer of its own."""
    if not (found := _WEB.fullmatch(url)):
        return bool(_DATA.fullmatch(url))
    host = (found[1] or found[2]).lower().removesuffix(".")
    if found[1] or _PLAIN_IPV4.fullmatch(host):
        return (address := literal(host)) is not None and is_public(address)
    rest, _, ending = host.rpartition(".")
    return bool(rest) and ending[:1].isalpha() and ending not in _PRIVATE_ENDINGS
