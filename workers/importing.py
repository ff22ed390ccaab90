"""Inside a worker: importing a plugin from its source, never from bytecode that may be older."""

import importlib.util
import os
import sys
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType

ENTRY = "plugin.py"


def is_code(name: str) -> bool:
    """Whether a file or folder of this name counts as part of a plugin: copied, hashed, and importable."""
    return not name.startswith(".") and name not in ("__pycache__", "node_modules", "venv")


class _SourceOnly(machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def prefer_packages(folder: str) -> None:
    """Let a plugin's own dependencies win, also over the libraries that this fork has already imported."""
    theirs = {name.partition(".")[0] for name in os.listdir(folder)} - sys.stdlib_module_names - {"pepe"}
    for name in [name for name in sys.modules if name.partition(".")[0] in theirs]:
        del sys.modules[name]
    sys.path.insert(0, folder)


def import_plugin(name: str, path: Path) -> ModuleType:
    """A folder's other modules can be imported by their plain names, or relatively."""
    module_name = f"pepe_plugin_{name}"
    folder = path.is_dir()
    if folder:

        def find_in_folder(entry: str) -> machinery.FileFinder:
            if not Path(entry).is_relative_to(path):
                raise ImportError
            if not all(map(is_code, Path(entry).relative_to(path).parts)):
                return machinery.FileFinder(entry)
            extensions = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
            return machinery.FileFinder(entry, extensions, (_SourceOnly, machinery.SOURCE_SUFFIXES))

        sys.path_hooks.insert(0, find_in_folder)
        sys.path.insert(0, str(path))
    loader = _SourceOnly(module_name, str(path / ENTRY if folder else path))
    spec = machinery.ModuleSpec(module_name, loader, origin=loader.path)
    spec.has_location = True
    spec.submodule_search_locations = [str(path)] if folder else None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
