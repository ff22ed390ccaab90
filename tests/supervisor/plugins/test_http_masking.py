import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest

from pepe.protocol.limits import HTTP_BODY_BYTES
from pepe.supervisor.plugins.http_masking import _STEP_BYTES, mask
from pepe.supervisor.web.errors import TooLarge

SPELLINGS = {
    "plain": str,
    "url": quote,
    "form": quote_plus,
    "url twice": lambda value: quote(quote(value, safe=""), safe=""),
    "json": lambda value: json.dumps(value)[1:-1],
    "json with escaped slashes": lambda value: json.dumps(value)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
    "json twice": lambda value: json.dumps(json.dumps(value)[1:-1])[1:-1],
    "html": html.escape,
    "base64": lambda value: base64.b64encode(value.encode()).decode().rstrip("="),
    "base64 for urls": lambda value: base64.urlsafe_b64encode(value.encode()).decode().rstrip("="),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("value", ["7", "abc", 'k3y/+ &="é\\~~~???😀'])
def test_a_value_is_masked_in_every_spelling_and_charset(value, spelling):
    for charset in ("utf-8", "utf-16", "utf-16-be", "utf-32"):
        data = f"<{SPELLINGS[spelling](value)}>".encode(charset)
        assert mask(data, {value: "HELD"}).decode(charset) == "<HELD>"


@pytest.mark.parametrize("before", [b"", b"a", b"ab"])
@pytest.mark.parametrize("length", [9, 10, 11])
def test_inside_base64_no_digit_that_depends_on_the_value_is_left(before, length):
    values = ("0123456789A"[:length], "zyxwvutsrqp"[:length])
    assert len({mask(base64.b64encode(before + value.encode() + b" after"), {value: "HELD"}) for value in values}) == 1


def test_the_longest_secret_wins_and_a_placeholder_is_left_whole():
    assert mask(b"e seven Bearer tok tok", {"e": "[one]", "seven": "[e]", "Bearer tok": "[t]"}) == b"[one] [e] [t] [t]"


def test_a_value_is_found_wherever_it_lies_across_two_steps():
    for back in range(12):
        before = b"." * (_STEP_BYTES - back)
        assert mask(before + b"ab%2Fcdab/cd.", {"ab/cd": "HELD"}) == before + b"HELDHELD."


def test_masking_cannot_grow_a_body_past_the_limit():
    with pytest.raises(TooLarge):
        mask(b"!" * (HTTP_BODY_BYTES // 1000 + 10), {"!": "x" * 1000})
