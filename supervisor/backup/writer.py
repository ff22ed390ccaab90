"""Writing the archive as a stream, in which the latest members can be taken back."""

import gzip
import hashlib
import json
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from typing import BinaryIO

from pepe.protocol.errors import PepeError
from pepe.protocol.limits import MIB
from pepe.sandbox.spot import Kind
from pepe.supervisor.backup.manifest import BLOCK, CHECKSUMS, MANIFEST, Manifest, Member

TYPES = {Kind.FILE: tarfile.REGTYPE, Kind.FOLDER: tarfile.DIRTYPE, Kind.LINK: tarfile.SYMTYPE}
_LEVEL = 3
_GZIP = 31


class Writer:
    """`output` and `checksums` are empty files that can seek."""

    def __init__(self, output: BinaryIO, checksums: BinaryIO, manifest: Manifest) -> None:
        self._output, self._checksums, self._manifest = output, checksums, manifest
        self._compressor = zlib.compressobj(_LEVEL, wbits=_GZIP)
        self._entries = self._bytes = 0
        # The manifest comes first but is known last. So it is a gzip member of its own, uncompressed and of fixed size.
        self._room = len(json.dumps(manifest.model_dump(), indent=2)) + 256
        output.write(self._front(manifest))

    def add(self, member: Member, content: Iterable[bytes] = ()) -> None:
        sha256 = self._put(member, content)
        with _writing():
            self._checksums.write(member.checksum_line(sha256))
        self._entries, self._bytes = self._entries + 1, self._bytes + member.stored

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """An error in the block leaves the archive as it was before."""
        state = self._compressor.copy(), self._entries, self._bytes
        positions = [(file, file.tell()) for file in (self._output, self._checksums)]
        try:
            yield
        except Exception:
            self._compressor, self._entries, self._bytes = state
            with _writing():
                for file, position in positions:
                    file.truncate(file.seek(position))
            raise

    def finish(self, skipped: int) -> Manifest:
        with _writing():
            listing = Member((CHECKSUMS,), Kind.FILE, mtime_ns=self._now, size=self._checksums.tell())
            self._checksums.seek(0)
            sha256 = self._put(listing, iter(partial(self._checksums.read, MIB), b""))
            self._write(bytes(2 * BLOCK))
            self._output.write(self._compressor.flush())
            totals = {"entries": self._entries, "bytes": self._bytes, "skipped": skipped, "sha256": sha256}
            manifest = self._manifest.model_copy(update=totals)
            self._output.seek(0)
            self._output.write(self._front(manifest))
            self._output.flush()
        return manifest

    @property
    def _now(self) -> int:
        return int(self._manifest.created_at) * 10**9

    def _front(self, manifest: Manifest) -> bytes:
        text = json.dumps(manifest.model_dump(), indent=2).encode().ljust(self._room) + b"\n"
        header = _header(Member((MANIFEST,), Kind.FILE, mtime_ns=self._now, size=len(text)))
        return gzip.compress(header + text + bytes(-len(text) % BLOCK), compresslevel=0, mtime=0)

    def _put(self, member: Member, content: Iterable[bytes]) -> str:
        digest = hashlib.sha256()
        self._write(_header(member))
        for chunk in content:
            digest.update(chunk)
            self._write(chunk)
        self._write(bytes(-member.stored % BLOCK))
        return digest.hexdigest()

    def _write(self, data: bytes) -> None:
        if compressed := self._compressor.compress(data):
            with _writing():
                self._output.write(compressed)


@contextmanager
def _writing() -> Iterator[None]:
    """A failure to write must never pass for one file that could not be read."""
    try:
        yield
    except OSError as error:
        raise PepeError(f"No backup was made: {error.strerror}. Free some space, or change --output.") from error


def _header(member: Member) -> bytes:
    info = tarfile.TarInfo(member.name)
    info.type, info.mode, info.size, info.linkname = TYPES[member.kind], member.mode, member.stored, member.target
    info.mtime = member.mtime_ns // 10**9
    extended = {"mtime": f"{Decimal(member.mtime_ns).scaleb(-9):f}"}
    if member.extents is not None:
        # GNU's sparse format 0.1, so that `tar` unpacks it too.
        extended["GNU.sparse.size"] = str(member.size)
        extended["GNU.sparse.numblocks"] = str(len(member.extents))
        extended["GNU.sparse.map"] = ",".join(f"{offset},{length}" for offset, length in member.extents)
    info.pax_headers = extended
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
