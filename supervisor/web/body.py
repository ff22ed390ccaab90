"""Reading a response's body, with a bound on its size both as sent and as unpacked."""

import asyncio
import zlib
from typing import TYPE_CHECKING, cast

from pepe.protocol.limits import HTTP_BODY_BYTES, MIB
from pepe.supervisor.web.errors import BadCompression, TooLarge

if TYPE_CHECKING:
    import httpx

GZIP_MAGIC = b"\x1f\x8b"
_GZIP_MEMBERS = 64
_LAYERS = 2
_UNSUPPORTED = ("br", "zstd", "compress")


async def read(response: "httpx.Response") -> bytes:
    declared = response.headers.get("content-length", "")
    if declared.isdecimal():
        _check_size(int(declared))
    data = bytearray()
    # A mock transport's response comes already read, but its stream can be read again.
    async for chunk in cast("httpx.AsyncByteStream", response.stream):
        data += chunk
        _check_size(len(data))
    await response.aclose()
    named = [name.strip() for name in response.headers.get("content-encoding", "").lower().split(",")]
    # Other words there, such as `identity` or a misplaced `utf-8`, mean no compression.
    layers = [name for name in named if name in ("gzip", "x-gzip", "deflate", *_UNSUPPORTED)]
    if len(layers) > _LAYERS or any(name in _UNSUPPORTED for name in layers):
        raise BadCompression("the answer is compressed in a way that was not asked for")
    body = bytes(data)
    for _ in layers:
        body = await asyncio.to_thread(unpack, body)
    return body


def too_large() -> TooLarge:
    return TooLarge(f"the answer is larger than the limit of {HTTP_BODY_BYTES // MIB} MiB")


def _check_size(size: int) -> None:
    if size > HTTP_BODY_BYTES:
        raise too_large()


def unpack(data: bytes) -> bytes:
    # Servers mix up gzip, zlib and bare deflate, so the bytes decide. With 32 added, zlib takes either header.
    wrapped = data.startswith(GZIP_MAGIC) or (data[:1] and data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0)
    body = bytearray()
    for _ in range(_GZIP_MEMBERS):
        stream = zlib.decompressobj(zlib.MAX_WBITS + 32 if wrapped else -zlib.MAX_WBITS)
        try:
            body += stream.decompress(data, HTTP_BODY_BYTES + 1 - len(body))
        except zlib.error:
            break
        _check_size(len(body))
        if data and not stream.eof:
            break
        if not (data := stream.unused_data).startswith(GZIP_MAGIC):
            return bytes(body)
    raise BadCompression("the answer's compression is damaged")
