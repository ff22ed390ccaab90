"""Making text from outside safe to store, show and quote."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")
# C0 and C1 controls except tab and newline, and the marks that reorder text on screen.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_OUR_TAG = re.compile(r"<(?=\s{0,8}/?\s{0,8}(?:untrusted|system-reminder))", re.IGNORECASE)


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON allows and UTF-8 does not."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out control characters, so that the text cannot drive a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], well_formed(text).replace("\r\n", "\n"))


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(text[: limit * 8].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def clip(text: str, limit: int) -> str:
    """Keep `limit` characters, from the head and the tail, and say how many went."""
    if len(text) <= limit:
        return text
    head = limit * 2 // 3
    return f"{text[:head]}\n[… {len(text) - limit} characters left out …]\n{text[len(text) - (limit - head) :]}"


def untrusted(source: str, text: str) -> str:
    """Quote outside text for the model, in a wrapper that the text cannot close."""
    return f'<untrusted source="{source}">\n{_OUR_TAG.sub("&lt;", text)}\n</untrusted>'


def unquoted(text: str) -> str:
    """A tool's result as a person is to read it, without the wrapper of `untrusted`."""
    found = re.fullmatch(r'<untrusted source="[^\n]*">\n(.*)\n</untrusted>(\n[^\n]*)?', text, re.DOTALL)
    return found[1] + (found[2] or "") if found else text


def reminder(text: str) -> str:
    """Wrap a note from the runtime to the model."""
    return f"<system-reminder>\n{_OUR_TAG.sub('&lt;', text)}\n</system-reminder>"
