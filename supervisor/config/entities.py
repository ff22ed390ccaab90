"""What the config describes: projects, agents, channels and model connections, and the handles that name them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

from pepe.protocol.slots import ModelInfo
from pepe.supervisor.config.channel_schema import ChannelEntry
from pepe.supervisor.config.schema import DEFAULT_PROJECT, AgentEntry, ModelEntry, ProjectEntry

T = TypeVar("T")


class Origin(StrEnum):
    AGENT = "agent"
    PROJECT = "project"
    INSTALLATION = "installation"
    PLUGIN = "plugin"
    DEFAULT = "default"


@dataclass(frozen=True)
class Chosen(Generic[T]):
    value: T
    origin: Origin


@dataclass(frozen=True)
class Project:
    id: str
    name: str
    entry: ProjectEntry


@dataclass(frozen=True)
class Agent:
    """`key` is its key in the file, or None for the stand-in that answers until an agent is added."""

    id: str
    name: str
    project: Project
    entry: AgentEntry
    key: str | None

    @property
    def handle(self) -> str:
        return handle_of(self.project.name, self.name)


@dataclass(frozen=True)
class Connection:
    """`key` is its key in the file, or None for one made from environment variables."""

    name: str
    entry: ModelEntry
    key: str | None = None

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(name=self.name, model=self.entry.model, context_window=self.entry.context_window)


@dataclass(frozen=True)
class Channel:
    """`key` is its key under `channels`. One that is written in another section has the way there as `elsewhere`."""

    id: str
    name: str
    project: Project
    entry: ChannelEntry
    key: str
    elsewhere: tuple[str, ...] = ()

    @property
    def handle(self) -> str:
        return handle_of(self.project.name, self.name)

    @property
    def provider(self) -> str:
        return self.entry.provider

    @property
    def path(self) -> str:
        return f"/webhooks/{self.project.name}/{self.provider}/{self.name}"

    def lets_in(self, sender: str, chat: str) -> bool:
        return self.entry.open or self.knows(sender) or chat in self.entry.allowed_chats

    def knows(self, sender: str) -> bool:
        """Whether the operator has named them."""
        return sender in self.entry.allowed_senders or self.is_approver(sender)

    def is_approver(self, sender: str) -> bool:
        return sender in self.entry.approvers


@dataclass(frozen=True)
class Scope:
    """An agent in its project, a project, or with neither the installation."""

    project: Project | None = None
    agent: Agent | None = None

    @classmethod
    def of(cls, agent: Agent) -> "Scope":
        return cls(agent.project, agent)

    def at(self, origin: Origin) -> "Scope":
        """The scope in which a setting of this origin is written."""
        return {Origin.AGENT: self, Origin.PROJECT: Scope(self.project)}.get(origin, Scope())

    def __str__(self) -> str:
        if self.agent:
            return f"agent {self.agent.handle}"
        return f"project {self.project.name}" if self.project else "the installation"

    @property
    def flags(self) -> str:
        """The options that name this scope in a command, with a space before them."""
        if self.agent:
            return f" --agent {self.agent.handle}"
        return f" --project {self.project.name}" if self.project else ""


def handle_of(project: str, name: str) -> str:
    return name if project.lower() == DEFAULT_PROJECT else f"{project}/{name}"


def split_handle(handle: str, project: str = DEFAULT_PROJECT) -> tuple[str, str]:
    head, slash, tail = handle.partition("/")
    return (head, tail) if slash else (project, handle)
