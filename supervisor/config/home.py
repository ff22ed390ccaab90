"""Where things lie in Pepe's home folder."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from pepe.protocol.errors import ConfigError


@dataclass(frozen=True)
class Home:
    """`folder` is this command's private copy of a trusted `.pepe/`, so nothing in it is a link or ever changes.

    `folder_plugins` has the revision of each plugin in it, by the name under which that runs.
    """

    root: Path
    config: Path
    _: KW_ONLY
    folder: Path | None = None
    folder_plugins: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def at(cls, root: str | os.PathLike[str]) -> "Home":
        resolved = Path(root).expanduser().resolve()
        return cls(resolved, resolved / "config.json")

    @classmethod
    def from_environment(cls) -> "Home":
        """`PEPE_HOME` or `~/.pepe`, with the config file at `PEPE_CONFIG` if that is set."""
        home = cls.at(os.environ.get("PEPE_HOME") or "~/.pepe")
        config = os.environ.get("PEPE_CONFIG")
        return cls(home.root, Path(config).expanduser().absolute()) if config else home

    @property
    def database(self) -> Path:
        return self.root / "data" / "pepe.db"

    @property
    def plugins(self) -> Path:
        return self.root / "plugins"

    @property
    def prompts(self) -> Path:
        return self.root / "prompts"

    @property
    def secrets(self) -> Path:
        return self.root / "secrets"

    @property
    def trust(self) -> Path:
        return self.root / "trust.json"

    @property
    def cache(self) -> Path:
        """What can be fetched again."""
        return self.root / "data" / "cache"

    @property
    def kept(self) -> Path:
        """What a removal took away, for its owner to look through or delete."""
        return self.root / "kept"

    @property
    def history(self) -> Path:
        """What was entered at the console."""
        return self.root / "data" / "history.jsonl"

    @property
    def revoked_tokens(self) -> Path:
        return self.root / "revoked-tokens"

    @property
    def locks(self) -> Path:
        return self.root / "data" / "locks"

    def project(self, project: str) -> Path:
        return self.root / "projects" / project

    def workspace(self, project: str, agent: str) -> Path:
        return self.root / "projects" / project / "agents" / agent

    def shared(self, project: str) -> Path:
        return self.root / "projects" / project / "shared"

    def skills(self, project: str | None = None) -> Path:
        """A project's own, or with none the operator's, which every project has."""
        return (self.root / "projects" / project if project else self.root) / "skills"

    def command_home(self, agent_id: str) -> Path:
        return self.root / "data" / "homes" / agent_id

    def plugin_data(self, plugin: str) -> Path:
        """Holds one `ctx.data_dir` for each project id."""
        return self.root / "data" / "plugins" / plugin

    def plugin_environments(self, plugin: str) -> Path:
        """Holds one folder of installed dependencies for each version of the plugin that is kept."""
        return self.root / "data" / "environments" / plugin

    def plugin_log(self, plugin: str) -> Path:
        return self.root / "logs" / "plugins" / f"{plugin}.log"

    def make(self, folder: Path) -> Path:
        """Create a folder in the home. The home itself is private to its owner."""
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot create {folder}: {error.strerror}. Is PEPE_HOME a writable folder?") from error
        return folder
