"""What a body is: binary, HTML or other text, and in which charset."""

import codecs
import re

from pepe.protocol.encoding import decode
from pepe.protocol.text import well_formed
from pepe.supervisor.web.errors import WebError

# By the start of the media type, or of the bytes. The names are ours, since an error may not quote the server.
_BINARY = (
    ("a PDF document", ("application/pdf",), (b"%PDF-",)),
    ("an image", ("image/",), (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")),
    ("audio", ("audio/",), ()),
    ("a video", ("video/",), ()),
    ("a font", ("font/",), ()),
    ("an office document", ("application/msword", "application/vnd.openxml", "application/vnd.oasis"), ()),
    ("an archive", ("application/zip", "application/gzip", "application/x-tar"), (b"PK\x03\x04", b"\x1f\x8b")),
)
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_HEAD = 4096
_CHARSET = re.compile(r"""charset\s{0,9}=\s{0,9}["']?([\w.:-]{1,40})""", re.IGNORECASE | re.ASCII)
_DECLARED = re.compile(
    r"""<(?:meta\s[^<>]{0,300}?charset|\?xml\s[^<>]{0,100}?encoding)\s{0,9}=\s{0,9}["']?([\w.:-]{1,40})""",
    re.IGNORECASE | re.ASCII,
)
_HTML_START = re.compile(r"\s*<(?:!doctype html|html|head|body)\b", re.IGNORECASE)
# Python also has codecs that are no charsets, some of them very slow.
_REAL_CHARSET = re.compile(r"utf-(8|16|32)|cp\d|iso8859|iso2022|euc_|gb|big5|shift_jis|koi8|mac-|tis-|ascii")
# What browsers take these labels to mean, and so what pages rely on.
_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_LABELS = {"windows-874": "cp874", "windows-31j": "cp932", "x-sjis": "cp932", "x-gbk": "gbk"}


def refuse_binary(content_type: str, data: bytes = b"") -> None:
    media = _media_type(content_type)
    for name, types, signatures in _BINARY:
        if (media.startswith(types) and not media.endswith("+xml")) or data.startswith(signatures):
            raise WebError(f"it is {name}, a binary file, and only text can be read")


def text_of(data: bytes, content_type: str) -> str:
    """Decode by the byte order mark, else the header, else the page's own word, else a guess."""
    refuse_binary(content_type, data)
    codec = None if data.startswith(_MARKS) else _stated_codec(data, content_type)
    text = data.decode(codec, "replace") if codec else decode(data)
    if "\0" in text[:_HEAD]:
        raise WebError("it is a binary file, and only text can be read")
    return well_formed(text)


def is_html(text: str, content_type: str) -> bool:
    media = _media_type(content_type)
    if media in ("", "application/octet-stream"):
        return _HTML_START.match(text[:_HEAD]) is not None
    return media in ("text/html", "application/xhtml+xml")


def _media_type(content_type: str) -> str:
    return re.split("[;,]", content_type, maxsplit=1)[0].strip().lower()


def _stated_codec(data: bytes, content_type: str) -> str | None:
    if codec := _codec(_CHARSET.search(content_type)):
        return codec
    codec = _codec(_DECLARED.search(data[:_HEAD].decode("latin-1")))
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    return "utf-8" if codec and codec.startswith("utf-") else codec


def _codec(label: re.Match[str] | None) -> str | None:
    if label is None:
        return None
    try:
        name = codecs.lookup(_LABELS.get(label[1].lower(), label[1])).name
    except LookupError:
        return None
    return _SUPERSETS.get(name, name) if _REAL_CHARSET.match(name) else None
