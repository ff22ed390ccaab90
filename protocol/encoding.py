"""How a file's bytes are text: its encoding, and reading it in a way that loses no byte."""

import codecs
import re
from dataclasses import dataclass

from pepe.protocol.text import well_formed

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SAMPLE_BYTES = 8192
_BINARY_CONTROL = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
# A byte that its codec rejects is held as a surrogate, and shown as the Western European letter that it most likely is.
_STRAY_LETTERS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0x100)}


@dataclass(frozen=True)
class Encoding:
    codec: str
    mark: bytes = b""

    @property
    def wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    @property
    def lossless(self) -> str:
        """The error handler with which decoding and then encoding gives the same bytes."""
        return "surrogatepass" if self.wide else "surrogateescape"

    def shown(self, text: str) -> str:
        """Text decoded without loss as the model sees it, character for character."""
        if (clean := well_formed(text)) == text or self.wide:
            return clean
        return text.translate(_STRAY_LETTERS)


def decode(data: bytes) -> str:
    """The text of a file as people save it: with a byte order mark, in UTF-8, or in a Western European code page."""
    encoding = _encoding(data)
    errors = "replace" if encoding.wide else encoding.lossless
    return encoding.shown(data.removeprefix(encoding.mark).decode(encoding.codec, errors))


def sniff(data: bytes) -> Encoding | None:
    """The encoding of a file, from all of it or from its start. None for a binary file."""
    encoding = _encoding(data)
    sample = data[:_SAMPLE_BYTES].decode(encoding.codec, "replace")
    if data.startswith(b"%PDF-") or "\0" in sample or len(_BINARY_CONTROL.findall(sample)) > 2 + len(sample) // 8:
        return None
    return encoding


def _encoding(data: bytes) -> Encoding:
    marked = (Encoding(codec, mark) for mark, codec in _MARKS if data.startswith(mark))
    return next(marked, None) or Encoding(_unmarked(data))


def _unmarked(data: bytes) -> str:
    even, odd = data[:_SAMPLE_BYTES:2], data[1:_SAMPLE_BYTES:2]
    for high, low, codec in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if len(data) >= 4 and high.count(0) > len(high) / 2 and low.count(0) <= len(low) / 20:
            return codec
    # A few stray bytes among real UTF-8 must not turn all the rest into mojibake.
    valid = data.decode("utf-8", "ignore")
    stray_bytes = len(data) - len(valid.encode())
    multibyte = len(valid) - len(valid.encode("ascii", "ignore"))
    return "utf-8" if stray_bytes <= multibyte else "cp1252"
