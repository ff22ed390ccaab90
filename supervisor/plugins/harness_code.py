"""A harness's code, read once into memory, so that the bytes that are hashed are the bytes that run."""

import builtins
import hashlib
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from pepe.protocol.failures import PluginFailure, Reason
from pepe.supervisor.plugins import source


@dataclass(frozen=True)
class HarnessCode:
    """`files` are by path relative to `root`, and `entry` is one of them."""

    root: str
    entry: str
    files: Mapping[str, bytes]

    @classmethod
    def read(cls, path: str) -> "HarnessCode":
        try:
            if not os.path.isdir(path):
                root, entry = os.path.split(path)
                return cls(root, entry, {entry: Path(path).read_bytes()})
            names = [relative for relative, _ in source.files(path) if relative.endswith(".py")]
            return cls(path, source.ENTRY, {name: Path(path, name).read_bytes() for name in names})
        except OSError as error:
            raise PluginFailure(Reason.MISSING, f"it cannot be read: {error}") from error

    @property
    def sha256(self) -> str:
        """That of the file; for a folder, that of a `sha256sum` listing of its Python files in name order."""
        digests = {name: hashlib.sha256(data).hexdigest() for name, data in sorted(self.files.items())}
        if self.entry != source.ENTRY:
            return digests[self.entry]
        return hashlib.sha256(
            os.fsencode("".join(f"{digest}  {name}\n" for name, digest in digests.items()))
        ).hexdigest()

    def load(self) -> ModuleType:
        """Run it in this process. The same bytes are imported once."""
        package = f"pepe_harness_{self.sha256[:16]}"
        if not any(isinstance(finder, _Importer) and finder.package == package for finder in sys.meta_path):
            sys.meta_path.insert(0, _Importer(package, self))
        return importlib.import_module(package)


class _Importer(MetaPathFinder, Loader):
    """Serves the code as a private package, so that its module names cannot shadow the supervisor's."""

    def __init__(self, package: str, code: HarnessCode) -> None:
        self.package = package
        self._code = code
        self._files = {package: code.entry}
        for name in sorted(code.files.keys() - {code.entry}):
            parts = [package, *name.removesuffix(".py").removesuffix("/__init__").split("/")]
            self._files[".".join(parts)] = name
            for depth in range(2, len(parts)):
                self._files.setdefault(".".join(parts[:depth]), "")

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in self._files:
            return None
        spec = ModuleSpec(fullname, self, origin=os.path.join(self._code.root, self._files[fullname]), is_package=True)
        spec.has_location = True
        if fullname != self.package and self._files[fullname] and not self._files[fullname].endswith("/__init__.py"):
            spec.submodule_search_locations = None
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        data = self._code.files.get(self._files[module.__name__], b"")
        exec(compile(data, str(module.__file__), "exec", dont_inherit=True), vars(module))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = f"{self.package}.{name.partition('.')[0]}"
        if level or top not in self._files:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[top]
