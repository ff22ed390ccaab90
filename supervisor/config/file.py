"""Reading and changing config.json, safely beside other processes."""

import copy
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pepe.protocol import limits
from pepe.protocol.encoding import decode
from pepe.protocol.errors import ConfigError
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.parse import Raw, read_json, unknown_keys, validate
from pepe.supervisor.config.schema import VERSION
from pepe.supervisor.config.view import Channel, Config, Scope

_LOCK_WAIT_SECONDS = 60

Guard = Callable[[Config], None]
"""Called under the lock with the config as it is, before any change. It raises to refuse."""


def unguarded(config: Config) -> None:
    """The operator's own commands need no further authority."""


@dataclass(frozen=True)
class Draft:
    """The file's JSON as written, to change in place, and what it meant before the change.

    `steps` are entered once the result is known to be valid, and undo their work if it is then not written.
    """

    raw: Raw
    before: Config
    steps: list[AbstractContextManager[None]] = field(default_factory=list)

    def section(self, *keys: str) -> Raw:
        """The object at this path, made if it is missing or null."""
        found = self.raw
        for key in keys:
            if found.get(key) is None:
                found[key] = {}
            found = found[key]
        return found

    def entry(self, scope: Scope) -> Raw:
        """The object that holds a scope's settings."""
        if scope.agent:
            entry = self.section("agents", scope.agent.key or scope.agent.handle)
            entry["id"] = scope.agent.id
        elif scope.project:
            entry = self.section("projects", scope.project.name)
            entry["id"] = scope.project.id
        else:
            entry = self.raw
        return entry

    def channel(self, channel: Channel) -> Raw:
        """The object that holds a channel. One that is written in another section moves to `channels`."""
        channels = self.section("channels")
        if channel.elsewhere and not channels.get(channel.key):
            section, *name = channel.elsewhere
            if name:
                del self.raw[section][name[0]]
            if not (name and self.raw[section]):
                del self.raw[section]
            channels[channel.key] = channel.entry.model_dump(exclude_unset=True)
        entry: Raw = channels[channel.key]
        entry["id"] = channel.id
        return entry


class ConfigFile:
    """`overlay` lays a trusted folder's settings over what `current` gives. A draft never has them.

    `broken` is the file's text while the last good config stands in for it, and otherwise empty.
    """

    def __init__(
        self,
        home: Home,
        warn: Callable[[str], None] = lambda text: None,
        overlay: Callable[[Config], Config] = lambda config: config,
    ) -> None:
        self.home = home
        self.broken = ""
        self._warn = warn
        self._guards: tuple[Guard, ...] = ()
        self._overlay = overlay
        self._overlaid: tuple[Config, Config] | None = None
        self._warned: set[str] = set()
        self._good: Config | None = None
        self._stamp: tuple[int, ...] | None = None

    def current(self) -> Config:
        """The config that is in force now. What is to be written must come from `written` instead."""
        written, overlaid = self.written(), self._overlaid
        if overlaid is None or overlaid[0] is not written:
            overlaid = self._overlaid = written, self._overlay(written)
        return overlaid[1]

    def written(self) -> Config:
        """The file as it is now. Once one has loaded, a broken file gives a warning and the last good one."""
        stamp = self._read_stamp()
        if self._good is None or stamp != self._stamp:
            try:
                if self._stamp and not stamp:
                    raise ConfigError(f"{self.home.config} is gone.")
                self._good, self.broken = self._load(self._read()), ""
            except ConfigError as error:
                if self._good is None:
                    raise
                with suppress(OSError), open(self.home.config, "rb") as file:
                    self.broken = decode(file.read(limits.CONFIG_BYTES))
                self._warn(f"{error} The last good config stays in force.")
            self._stamp = stamp
        return self._good

    def guarded(self, guard: Guard) -> "ConfigFile":
        """The same file, on which every edit passes this guard too."""
        other = copy.copy(self)
        other._guards = (*self._guards, guard)
        return other

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Meanwhile no other thread or process changes the config, or moves an agent's folder. It does not nest."""
        from filelock import FileLock, Timeout

        try:
            with FileLock(self.home.make(self.home.locks) / "config.lock", timeout=_LOCK_WAIT_SECONDS):
                yield
        except Timeout as error:
            held = f"{self.home.config} for {_LOCK_WAIT_SECONDS} s"
            raise ConfigError(f"Another command has held {held}. Try again.") from error

    @contextmanager
    def edit(self, guard: Guard = unguarded) -> Iterator[Draft]:
        """Lock the file and yield a draft. It is written if the block ends well and the result is valid."""
        path = self.home.config.resolve()
        try:
            with self.locked():
                raw = self._read()
                draft = Draft(raw, self._load(raw))
                for check in (*self._guards, guard):
                    check(draft.before)
                if path.exists() and not os.access(path, os.W_OK):
                    raise ConfigError(f"{path} is read-only. Make it writable, or edit it by hand.")
                yield draft
                data = self._serialise(draft)
                with ExitStack() as steps:
                    for step in draft.steps:
                        steps.enter_context(step)
                    replace_file(path, data)
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}. It is unchanged.") from error

    def outcome(self, draft: Draft) -> Config:
        """What the config would be with the draft's changes so far."""
        try:
            return self._load(draft.raw)
        except ConfigError as error:
            raise ConfigError(f"{error} Nothing was changed.") from None

    def _serialise(self, draft: Draft) -> bytes:
        raw = {"version": VERSION, **{key: value for key, value in draft.raw.items() if key != "version"}}
        try:
            after = self._load(raw)
            for agent in after.agents:
                draft.entry(Scope.of(agent))
            for project in after.projects:
                if project.name in after.document.projects:
                    draft.entry(Scope(project))
            for channel in after.channels:
                if not channel.elsewhere:
                    draft.channel(channel)
            data = (json.dumps(raw, indent=2, ensure_ascii=False) + "\n").encode(errors="replace")
            read_json(data, self.home.config)
        except ConfigError as error:
            raise ConfigError(f"{error} Nothing was changed.") from None
        return data

    def _read_stamp(self) -> tuple[int, ...]:
        try:
            status = os.stat(self.home.config)
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _read(self) -> Raw:
        try:
            with open(self.home.config, "rb") as file:
                return read_json(file.read(limits.CONFIG_BYTES + 1), self.home.config)
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise ConfigError(f"Cannot read {self.home.config}: {error.strerror}.") from error

    def _load(self, raw: Raw) -> Config:
        document = validate(raw, self.home.config)
        self._warn_of(unknown_keys(document))
        config = Config(document, self.home.config, os.environ)
        self._warn_of(config.unread)
        for channel in config.channels:
            if channel.elsewhere:
                self._warn_of(unknown_keys(channel.entry, f"{'.'.join(channel.elsewhere)}."))
        return config

    def _warn_of(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self._warn(f"{self.home.config}: {warning}")


def replace_file(path: Path, data: bytes) -> None:
    """Put a file of mode 0600 in place in one step, so that a crash leaves the old one or the new."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if os.geteuid() == 0 and path.exists():  # an edit under sudo must not lock the owner out
                os.fchown(descriptor, path.stat().st_uid, path.stat().st_gid)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
