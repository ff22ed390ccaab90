"""Loading a trusted folder: a private copy in the home, which no command or plugin can change while it is in use."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.protocol.folders import OWN, plugin_in
from pepe.sandbox.erase import erase
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Config
from pepe.supervisor.skills import bundle, library
from pepe.supervisor.trust import settings
from pepe.supervisor.trust.contents import SETTINGS, Contents, read
from pepe.supervisor.trust.decisions import canonical
from pepe.supervisor.trust.overlay import FolderConfig

_WARNINGS = 20
# A copy this young may be one whose maker has yet to lock it.
_SETTLED_SECONDS = 60


@contextmanager
def loaded(
    home: Home, folder: Path, contents: Contents, project: str | None, warn: Callable[[str], None]
) -> Iterator[ConfigFile]:
    """The config and home of a command that works in `folder`, for `project`. This blocks."""
    written = contents.files.get(SETTINGS)
    wanted = settings.parse(written.data if written else None, folder / OWN / SETTINGS)
    code = contents.plugins()
    plugins = {name: plugin_in(os.fsencode(canonical(folder)), name) for name in code}
    revisions = {plugins[name]: bundle.digest(files) for name, files in code.items()}
    said: set[str] = set()

    def warn_once(text: str) -> None:
        if text not in said and len(said) <= _WARNINGS:
            said.add(text)
            warn(text if len(said) <= _WARNINGS else f"{OWN}/ has more faults than these.")

    def warn_of_setting(text: str) -> None:
        warn_once(f"{OWN}/{SETTINGS}: {text}")

    def overlay(config: Config) -> Config:
        return FolderConfig(config, wanted, plugins, project, warn_of_setting)

    with _copy(home, contents) as copy:
        file = ConfigFile(replace(home, folder=copy, folder_plugins=revisions), warn, overlay)
        for text in settings.ignored_keys(wanted):
            warn_of_setting(text)
        for text in (*contents.skipped, *_no_plugins(contents), *_skipped_skills(file, project)):
            warn_once(text)
        try:
            yield file
        finally:
            if _has_changed(folder, contents):
                warn(f"{folder / OWN} changed while Pepe ran. Look it over: a trusted run would now load the change.")


def _no_plugins(contents: Contents) -> Iterator[str]:
    for name in sorted(set(contents.names("plugins", ".py")) - contents.plugins().keys()):
        if not name.startswith("_"):
            yield f"{OWN}/plugins/{name} is skipped: a plugin is NAME.py or NAME/plugin.py, with a plain name."


def _skipped_skills(file: ConfigFile, project: str | None) -> Iterator[str]:
    if own := library.of_folder(file.home):
        visible = library.visible(file.home, file.current().project(project))
        taken = {skill.name for skill in visible if not skill.of_folder}
        for skill in own:
            if cause := skill.problem or (skill.name in taken and "you have a skill of that name, which comes first"):
                yield f"{OWN}/skills/{skill.path.name} is skipped: {cause}."


def _has_changed(folder: Path, contents: Contents) -> bool:
    try:
        return read(folder).files != contents.files
    except UsageError:
        return True


@contextmanager
def _copy(home: Home, contents: Contents) -> Iterator[Path]:
    copies = home.make(home.cache / "folders")
    _sweep(copies)
    copy = Path(tempfile.mkdtemp(dir=copies))
    try:
        with _locked(copy):
            for name, file in contents.files.items():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                (copy / name).write_bytes(file.data)
            yield copy
    finally:
        with suppress(OSError):
            erase(copy)


def _sweep(copies: Path) -> None:
    """Delete the copies of commands that were killed."""
    for copy in copies.iterdir():
        with suppress(OSError):
            if time.time() - copy.stat().st_mtime > _SETTLED_SECONDS:
                with _locked(copy):
                    erase(copy)


@contextmanager
def _locked(copy: Path) -> Iterator[None]:
    descriptor = os.open(copy, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
