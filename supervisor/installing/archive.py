"""Unpacking a .tar.gz that may be hostile."""

import gzip
import tarfile
import zlib
from pathlib import Path

from pepe.protocol import limits
from pepe.supervisor.installing.unpacking import Unpacking

_HEADER_BYTES = 64 * 1024
_HEADERS = 100


class _Rationed(gzip.GzipFile):
    """tarfile reads an extended header into memory whole, at whatever size it claims."""

    ration = _HEADER_BYTES

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= self.ration:
            raise tarfile.ReadError("a header is too large")
        self.ration -= size
        return super().read(size)


def unpack(path: Path, into: Unpacking) -> None:
    try:
        with _Rationed(path) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            while member := tar.next():
                into.place(member.name)
                into.count(member.size)
                if member.isreg() and not member.issparse() and (content := tar.extractfile(member)):
                    stream.ration = member.size + limits.MIB
                    into.write(member.name, content, member.size, executable=bool(member.mode & 0o100))
                elif not member.isdir():
                    into.refuse(f"{member.name!r} is a link or a device, and only regular files can be installed")
                stream.ration = _HEADER_BYTES
                # tarfile keeps every member, each with a copy of all global headers so far.
                if len(member.pax_headers) > _HEADERS:
                    raise tarfile.ReadError("too many headers")
            stream.read(_HEADER_BYTES // 2)  # past the padding, to gzip's checksum
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, IndexError, RecursionError):
        into.refuse("it is damaged, or is no .tar.gz")
