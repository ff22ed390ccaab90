"""From what the operator typed to a plugin's files in a staging folder."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.failures import PluginFailure
from pepe.sandbox.tasks import in_thread
from pepe.supervisor import bundled
from pepe.supervisor.config.home import Home
from pepe.supervisor.installing import archive, git
from pepe.supervisor.installing.download import Public, download, without_credentials
from pepe.supervisor.installing.unpacking import Unpacking
from pepe.supervisor.plugins import source

BUNDLED = "bundled:"
BY_CHAT = "chat:"
"""Starts a recorded source, so that no later install takes that code for something that the operator chose."""
REMOTE = r"[A-Za-z][A-Za-z0-9+.-]*:(//|:)|[\w.-]+@[\w.-]+:"
ARCHIVES = (".tar.gz", ".tgz")


@dataclass(frozen=True)
class Fetched:
    """`path` is a copy in the staging folder, unless the plugin is `in_place`. `label` names it in messages."""

    name: str
    path: Path
    source: str
    label: str
    in_place: bool = False
    commit: str | None = None
    archive_sha256: str | None = None


def bundled_plugins() -> dict[str, Path]:
    paths = Path(bundled.__file__).parent.iterdir()
    return {path.stem: path for path in sorted(paths) if source.is_name(path.stem) and _is_plugin(path)}


async def fetch(home: Home, given: str, ref: str | None, staging: Path, *, public: Public | None = None) -> Fetched:
    raw, shown = staging / "raw", without_credentials(given)
    raw.mkdir()
    if not given.startswith(BUNDLED) and re.match(REMOTE, given):
        file = file_in(given)
        if file is None:
            return await _clone(home, given, ref, staging)
        _refuse_ref(ref, shown)
        await download(given, raw / file, public)
        # A query can hold a token, so it is not recorded; but it can also choose the file, so it must count.
        query = urlsplit(given).query
        recorded = shown + (
            f"#query-{hashlib.sha256(query.encode(errors='replace')).hexdigest()[:16]}" if query else ""
        )
        return await in_thread(partial(from_file, home, raw / file, recorded, shown, staging))
    if path := bundled_plugins().get(given.removeprefix(BUNDLED)):
        _refuse_ref(ref, given)
        return await in_thread(partial(_stage, home, path, f"{BUNDLED}{path.stem}", str(path), staging))
    path = _local(given)
    if ref is not None and path.is_dir():
        return await _clone(home, path.as_uri(), ref, staging)
    _refuse_ref(ref, given)
    return await in_thread(partial(from_file, home, path, str(path), str(path), staging))


def _local(given: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not given or not os.path.exists(path):
        raise UsageError(f"There is no file or folder {given}.{suggest(given, bundled_plugins())}")
    return path.parent if path.name == source.ENTRY and path.is_file() else path


def file_in(url: str) -> str | None:
    """The name of the file that a web URL gives, or None for what can only be a repository."""
    if url.lower().startswith("http://"):
        raise UsageError(f"{without_credentials(url)} could be altered on its way here. Use https.")
    if not url.lower().startswith("https://"):
        return None
    try:
        *_, folder, name = ["", *unquote(urlsplit(url).path).split("/")]
    except ValueError:
        raise UsageError("That is not a valid URL.") from None
    if name == source.ENTRY:
        name = f"{folder}.py"
    return re.sub(r"[^\w.-]", "_", name)[-200:] if name.endswith((".py", *ARCHIVES)) else None


def _refuse_ref(ref: str | None, given: str) -> None:
    if ref is not None:
        raise UsageError(f"--ref is for a git repository, and {given} is not one.")


async def _clone(home: Home, given: str, ref: str | None, staging: Path) -> Fetched:
    url, _, inside = given.removeprefix("git+").partition("#subdirectory=")
    shown = without_credentials(url).rstrip("/")
    tree = staging / "raw" / "tree"
    commit = await git.export(url, ref, inside.strip("/"), staging / "repository", tree)
    name = re.split("[/:]", inside.strip("/") or shown.removesuffix(".git").rstrip("/"))[-1]
    shown += f"#subdirectory={inside.strip('/')}" if inside else ""
    recorded = f"git+{shown}" if "://" in shown else shown
    found = await in_thread(partial(_stage, home, tree, recorded, shown, staging, name))
    return Fetched(found.name, found.path, recorded, shown, commit=commit)


def from_file(home: Home, path: Path, recorded: str, label: str, staging: Path) -> Fetched:
    if not (path.name.endswith(ARCHIVES) and path.is_file()):
        return _stage(home, path, recorded, label, staging)
    tree = staging / "raw" / "tree"
    archive.unpack(path, Unpacking(tree, label))
    name, tops = path.name.removesuffix(".tgz").removesuffix(".tar.gz"), list(tree.glob("[!.]*"))
    if len(tops) == 1 and tops[0].name != source.ENTRY:
        tree = tops[0]
        name = tree.name if tree.is_dir() else tree.stem
    found = _stage(home, tree, recorded, label, staging, re.sub(r"-v?\d+(\.\w+)+$", "", name))
    return Fetched(found.name, found.path, recorded, label, archive_sha256=source.digest(str(path)))


def _is_plugin(path: Path) -> bool:
    return (path / source.ENTRY).is_file() if path.is_dir() else path.is_file() and path.suffix == ".py"


def _stage(home: Home, path: Path, recorded: str, label: str, staging: Path, name: str | None = None) -> Fetched:
    if not _is_plugin(path):
        kinds = f"a .py file, or a folder, .tar.gz or git repository that holds {source.ENTRY}"
        raise UsageError(f"{label} is not a plugin. Give {kinds}.")
    name = name or (path.name if path.is_dir() else path.stem)
    _check_name(home, name, label)
    if home.root.is_relative_to(path.resolve()):
        raise UsageError(f"{label} holds Pepe's home. Put the plugin in a folder of its own.")
    current = source.path_of(home, name)
    if current and path.samefile(current):
        return Fetched(name, Path(current), recorded, label, in_place=True)
    target = staging / "new" / (name if path.is_dir() else f"{name}.py")
    try:
        _copy(path, target, label)
    except PluginFailure as failure:
        raise UsageError(f"{label} cannot be installed: {failure.detail}.") from failure
    return Fetched(name, target, recorded, label)


def _check_name(home: Home, name: str, label: str) -> None:
    if not source.is_name(name):
        rule = "start with a letter or digit, use only those, '_' and '-', and avoid 'builtin' and 'pii_redact'"
        raise UsageError(f"{name[:80]!r} cannot name a plugin. Rename {label}: {rule}.")
    for other in source.installed(home):
        if other != name and other.lower() == name.lower():
            raise UsageError(f"{name!r} differs only by case from the plugin {other}. Rename it, or remove that one.")


def _copy(origin: Path, target: Path, label: str) -> None:
    copies = [(origin, target)]
    if origin.is_dir():
        copies = [(Path(entry.path), target / relative) for relative, entry in source.files(str(origin))]
        # A copy would turn a link to the user's own files into a file that the plugin can read.
        for path, _ in copies:
            if not path.is_file() or not path.resolve().is_relative_to(origin.resolve()):
                what = "is not a regular file within the plugin's folder"
                raise UsageError(f"{str(path)!r} {what}. Replace it with a copy.")
    Unpacking(target, label).count(sum(path.stat().st_size for path, _ in copies))
    for path, copy in copies:
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
        if path.stat().st_mode & 0o100:
            copy.chmod(0o755)
