"""The archive's format: the manifest, the config, `home/…` with each folder before its content, then checksums."""

import json
import sys
import sysconfig
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from pepe.sandbox.spot import DEPTH as FOLDER_DEPTH
from pepe.sandbox.spot import Kind

VERSION = 1
MANIFEST = "manifest.json"
CHECKSUMS = "checksums.jsonl"
HOME = "home"
BLOCK = 512
# All that the file tools can reach in a workspace, which itself lies some folders down.
DEPTH = FOLDER_DEPTH + 10
MAX_EXTENTS = 20_000

Names = tuple[str, ...]
Extents = tuple[tuple[int, int], ...]

CONFIG: Names = ("config.json",)
DATABASE: Names = (HOME, "data", "pepe.db")

_Count = Annotated[int, Field(ge=0, lt=2**63)]


class Manifest(BaseModel):
    """`entries` and `bytes` count all that lies between it and the checksums, whose own digest is `sha256`."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    version: int = VERSION
    created_at: Annotated[float, Field(ge=0, lt=2**37)]
    home: Annotated[str, Field(pattern="^/")]
    platform: str
    entries: _Count = 0
    bytes: _Count = 0
    skipped: _Count = 0
    sha256: str = ""


@dataclass(frozen=True)
class Member:
    """`extents` has the offset and length of each part of a sparse file that is no hole."""

    path: Names
    kind: Kind
    mode: int = 0o600
    mtime_ns: int = 0
    size: int = 0
    target: str = ""
    extents: Extents | None = None

    @property
    def name(self) -> str:
        return "/".join(self.path)

    @property
    def parts(self) -> Extents:
        return ((0, self.size),) if self.extents is None else self.extents

    @property
    def stored(self) -> int:
        return sum(length for _, length in self.parts)

    def checksum_line(self, sha256: str) -> bytes:
        line: dict[str, object] = {"path": self.name, "kind": self.kind, "mode": self.mode, "mtime_ns": self.mtime_ns}
        if self.kind is Kind.FILE:
            line |= {"size": self.size, "sha256": sha256} | ({"extents": self.extents} if self.extents else {})
        if self.kind is Kind.LINK:
            line["target"] = self.target
        return json.dumps(line).encode() + b"\n"


def platform() -> str:
    """What compiled dependencies are tied to."""
    return f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
