"""Reading an archive that may be damaged or hostile.

`tarfile` decodes each header, but does not drive: it keeps every member in memory, reads an extended header of any
size, and takes a damaged header for the archive's end.
"""

import gzip
import hashlib
import json
import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from pepe.protocol.errors import UsageError
from pepe.protocol.limits import MIB
from pepe.sandbox.folder import quoted
from pepe.sandbox.spot import Kind
from pepe.supervisor.backup.manifest import (
    BLOCK,
    CHECKSUMS,
    CONFIG,
    DATABASE,
    DEPTH,
    HOME,
    MANIFEST,
    VERSION,
    Extents,
    Manifest,
    Member,
    Names,
)
from pepe.supervisor.backup.writer import TYPES

_KINDS = {code: kind for kind, code in TYPES.items()}
_RECORD = re.compile(rb"(\d{1,8}) ([^=]{1,64})=")
_ONLY_AS = {CONFIG: Kind.FILE, DATABASE: Kind.FILE, (HOME,): Kind.FOLDER, (HOME, "data"): Kind.FOLDER}

Content = Iterator[tuple[int, bytes]]


class BadArchive(UsageError):
    """The file is not a backup as Pepe wrote it."""


class Reader:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        file.seek(0)
        self._stream, self._path = gzip.GzipFile(fileobj=file, mode="rb"), path
        self.manifest = self._read_manifest()

    def members(self) -> Iterator[tuple[Member, Content]]:
        """Each member, with its chunks and their offsets. None of them is known to be sound until this has ended."""
        room = self.manifest.bytes
        trail: list[tuple[Names, set[str]]] = [((), set())]
        with tempfile.TemporaryFile() as seen:
            for _ in range(self.manifest.entries):
                member, digest = self._next(), hashlib.sha256()
                self._check_place(member, trail)
                if (room := room - member.stored) < 0:
                    raise self._bad("it holds more than its manifest says")
                content = self._content(member, digest)
                yield member, content
                for _ in content:
                    pass
                seen.write(member.checksum_line(digest.hexdigest()))
            seen.seek(0)
            self._check_end(seen)

    def _read_manifest(self) -> Manifest:
        try:
            member = self._next()
            if member.path != (MANIFEST,) or member.size > MIB:
                raise ValueError
            raw = json.loads(b"".join(chunk for _, chunk in self._content(member, hashlib.sha256())))
            if isinstance(raw, dict) and isinstance(version := raw.get("version"), int) and version > VERSION:
                raise UsageError(
                    f"{self._path} has format version {version}, and this Pepe reads {VERSION}. Upgrade Pepe."
                )
            return Manifest.model_validate(raw)
        except (BadArchive, ValidationError, ValueError, RecursionError) as error:
            cause = "is not a Pepe backup, or its start is damaged"
            raise BadArchive(f"{self._path} {cause}. Give a file that `pepe backup` wrote.") from error

    def _check_place(self, member: Member, trail: list[tuple[Names, set[str]]]) -> None:
        """`trail` has the folders that are still open, with the names in each. So nothing can lie behind a link."""
        path, shown = member.path, quoted(member.name)
        if path == (CHECKSUMS,):
            raise self._bad("it holds less than its manifest says")
        odd = any(name in ("", ".", "..") or "\0" in name for name in path) or "\0" in member.target
        if odd or len(path) > DEPTH or (path != CONFIG and path[0] != HOME):
            raise self._bad(f"{shown} is not a path in a home")
        del trail[len(path) :]
        if trail[-1][0] != path[:-1]:
            raise self._bad(f"{shown} lies behind a link, or in no folder")
        if path[-1] in trail[-1][1]:
            raise self._bad(f"it holds {shown} twice")
        if _ONLY_AS.get(path, member.kind) is not member.kind:
            raise self._bad(f"{shown} cannot be a {member.kind}")
        trail[-1][1].add(path[-1])
        if member.kind is Kind.FOLDER:
            trail.append((path, set()))

    def _check_end(self, seen: BinaryIO) -> None:
        listing, digest, size = self._next(), hashlib.sha256(), 0
        if listing.path != (CHECKSUMS,):
            raise self._bad("it holds more than its manifest says")
        for line in seen:
            if (size := size + len(line)) > listing.size or self._read(len(line)) != line:
                raise self._bad(f"{quoted(json.loads(line)['path'])} does not match its checksum")
            digest.update(line)
        if size != listing.size or digest.hexdigest() != self.manifest.sha256:
            raise self._bad("its checksums do not match its manifest")
        # Only reading past the end makes gzip check its own sum.
        if any(self._read(-size % BLOCK + 2 * BLOCK)) or self._read(1, exactly=False):
            raise self._bad("something follows its end")

    def _next(self) -> Member:
        try:
            info, extended = self._header(), {}
            if info.type == tarfile.XHDTYPE and 0 <= info.size <= MIB:
                extended = _records(self._read(info.size + -info.size % BLOCK)[: info.size])
                info = self._header()
            name = extended.get("path", info.name).removesuffix("/")
            if info.type not in _KINDS:
                raise self._bad(f"{quoted(name)} is not a file, a folder or a symbolic link")
            return _member(name, info, extended)
        except (tarfile.HeaderError, ValueError) as error:
            raise self._bad("one of its headers is not valid") from error

    def _header(self) -> tarfile.TarInfo:
        return tarfile.TarInfo.frombuf(self._read(BLOCK), "utf-8", "surrogateescape")

    def _content(self, member: Member, digest: "hashlib._Hash") -> Content:
        for start, length in member.parts:
            for offset in range(start, start + length, MIB):
                chunk = self._read(min(MIB, start + length - offset))
                digest.update(chunk)
                yield offset, chunk
        self._read(-member.stored % BLOCK)

    def _read(self, count: int, *, exactly: bool = True) -> bytes:
        try:
            data = self._stream.read(count)
        except EOFError as error:
            raise self._bad("it is cut short") from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise self._bad("its compressed data is not valid") from error
        if exactly and len(data) < count:
            raise self._bad("it is cut short")
        return data

    def _bad(self, cause: str) -> BadArchive:
        return BadArchive(f"{self._path} is damaged or was altered: {cause}. Use another copy.")


def _records(data: bytes) -> dict[str, str]:
    records, position = {}, 0
    while position < len(data):
        found = _RECORD.match(data, position)
        if not found or not found.end() < (position := position + int(found[1])) <= len(data):
            raise ValueError
        records[found[2].decode()] = data[found.end() : position - 1].decode(errors="surrogateescape")
    return records


def _member(name: str, info: tarfile.TarInfo, extended: dict[str, str]) -> Member:
    kind, stored = _KINDS[info.type], int(extended.get("size", info.size))
    size, mtime = int(extended.get("GNU.sparse.size", stored)), extended.get("mtime", str(info.mtime))
    if not 0 <= size < (2**63 if kind is Kind.FILE else 1) or not re.fullmatch(r"-?[0-9]{1,19}(\.[0-9]{1,9})?", mtime):
        raise ValueError
    extents = _extents(extended["GNU.sparse.map"], size) if "GNU.sparse.map" in extended else None
    target, mtime_ns = extended.get("linkpath", info.linkname), int(Decimal(mtime).scaleb(9))
    member = Member(tuple(name.split("/")), kind, info.mode & 0o777, mtime_ns, size, target, extents)
    if member.stored != stored or abs(mtime_ns) >= 2**63 * 10**9:
        raise ValueError
    return member


def _extents(text: str, size: int) -> Extents:
    numbers, end = [int(number) for number in text.split(",")], 0
    extents = tuple(zip(numbers[::2], numbers[1::2], strict=True))
    for offset, length in extents:
        if not end <= offset <= offset + length <= size:
            raise ValueError
        end = offset + length
    return extents
