"""Putting a plugin's secrets into a request, at the one place where each was granted."""

import base64
import binascii
from dataclasses import replace
from urllib.parse import quote, unquote_to_bytes

from pepe.protocol.errors import ConfigError, PepeError
from pepe.protocol.failures import NotGranted
from pepe.supervisor.config.plugin_schema import SecretGrant
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.plugins.http_request import Outgoing, plain_name
from pepe.supervisor.plugins.terms import Terms

# A host that may not have a secret could list guesses and see which gets masked, so there only long ones are.
_UNGUESSABLE = 16


async def with_secrets(request: Outgoing, terms: Terms, secrets: Secrets) -> tuple[Outgoing, dict[str, str]]:
    """The request to send, and the values to mask in its reply, each with its placeholder."""
    masked = {}
    for name, reference in terms.bindings.items():
        grant, placeholder = terms.grants.secrets[name], terms.placeholder(name)
        its_host = not grant.hosts or request.goes_to(grant.hosts)
        # Taking the placeholder out changes the request only if it stands where it was granted.
        wanted = its_host and _swapped(request, grant, placeholder, "") != request
        if wanted and request.url.scheme != "https" and not request.goes_to(terms.grants.plain_http_hosts):
            raise NotGranted(
                f"The secret {name} would go to {request.place} unencrypted. Use https, or allow it: "
                f"pepe plugin grant {terms.plugin} --plain-http-host {request.place}"
            )
        try:
            value = await secrets.resolve(reference, f"plugins.{terms.plugin}.secrets.{name}")
        except ConfigError as error:
            if wanted:
                # The cause names a file or a variable of the operator's.
                raise PepeError(f"The secret {name} has no value. See `pepe doctor`.") from error
            continue
        if wanted:
            if not value.isprintable():
                raise PepeError(f"The secret {name} holds a line break or a control character, so it cannot be sent.")
            request = _swapped(request, grant, placeholder, value)
        if its_host:
            request = _for_whole_reply(request)
        if its_host or len(value) >= _UNGUESSABLE:
            masked[value] = placeholder
    return request, masked


def _for_whole_reply(request: Outgoing) -> Outgoing:
    """An echo read in ranges, or in a rare charset, would pass the mask. HTTP lets a server ignore both wishes."""
    headers = [pair for pair in request.headers if not _reshapes_reply(plain_name(pair[0]))]
    return replace(request, headers=headers)


def _reshapes_reply(name: bytes) -> bool:
    return name in (b"range", b"accept-charset") or (name.endswith(b"-range") and name != b"content-range")


def _swapped(request: Outgoing, grant: SecretGrant, placeholder: str, value: str) -> Outgoing:
    old, new = placeholder.encode(), value.encode()
    if grant.header:
        granted = grant.header.lower().encode()
        headers = [
            (name, _in_header(text, old, new) if name.lower() == granted else text) for name, text in request.headers
        ]
        request = replace(request, headers=headers)
    if grant.query:
        parameters = request.url.query.split(b"&")
        for at, parameter in enumerate(parameters):
            name, _, text = parameter.partition(b"=")
            # Some servers also split at `;`, and would read what follows it as another parameter.
            if unquote_to_bytes(name) == grant.query.encode() and old in text.partition(b";")[0]:
                parameters[at] = name + b"=" + text.replace(old, quote(new, safe="").encode(), 1)
                return replace(request, url=request.url.copy_with(query=b"&".join(parameters)))
    return request


def _in_header(text: bytes, old: bytes, new: bytes) -> bytes:
    scheme, _, encoded = text.partition(b" ")
    if scheme.lower() != b"basic" or old in text:
        return text.replace(old, new, 1)
    try:
        login = base64.b64decode(encoded, validate=True)
    except binascii.Error:
        return text
    return scheme + b" " + base64.b64encode(login.replace(old, new, 1)) if old in login else text
