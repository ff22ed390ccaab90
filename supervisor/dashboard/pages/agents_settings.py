"""An agent's own tabs."""

from collections.abc import Sequence
from typing import Any

from pepe.protocol.tools import every_tool_of
from pepe.supervisor import agents
from pepe.supervisor.agents.links import lacking
from pepe.supervisor.config.agents import AGENT_KEYS, PEER_KEYS
from pepe.supervisor.config.view import EVERYONE, Agent, Config, Scope
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Field, Kind
from pepe.supervisor.dashboard.pages import agents_shared as shared
from pepe.supervisor.dashboard.sheets import Group, Listed
from pepe.supervisor.dashboard.tabs import Tab, Tabs
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.permissions.gate import FREE
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import BUILTIN_NAMES, all_tools
from pepe.supervisor.turn.loop import DEFAULT_ITERATIONS

MOST_BOXES = 60
"""In a project with more agents than this, their names are typed."""
_NEEDS = {"can_message": "send_to_agent", "can_manage": "manage_agent"}
_FLAGS = (
    Field("micro_compaction", "Summarise gradually", Kind.FLAG, "One exchange a turn, once the window is full."),
    Field("capability_nudge", "Mention what else it can do", Kind.FLAG, "One more thing, after it has helped."),
    Field("skill_learning", "Offer to save skills", Kind.FLAG, "After hard work."),
    Field("exempt_message_limit", "Exempt from the message limit", Kind.FLAG, "That of its project."),
)


def agent_of(scope: Scope) -> Agent:
    assert scope.agent
    return scope.agent


async def _general(visit: Visit, scope: Scope) -> list[Group]:
    config, project = visit.config, agent_of(scope).project

    def model(name: str, label: str, none: str, about: str = "") -> Field:
        return Field(name, label, Kind.SELECT, about, shared.connections_in(config, project, none))

    offered = shared.on_offer([item.name for item in config.visible_connections(project)])
    spares = Field("fallbacks", "Connections to fail over to", Kind.LIST, f"In order, with commas between. {offered}")
    persona = [
        Field("description", "Description", placeholder="What it is for"),
        Field("langfuse_prompt", "Langfuse prompt", help="If named, it holds the persona."),
        Field("system_prompt", "System prompt", Kind.AREA, "A `SOUL.md` in its workspace outranks this."),
    ]
    models: list[Field | Listed] = [
        model("model", "Model", f"The project's default ({shared.default_model(config, project)})"),
        Field("temperature", "Temperature", Kind.NUMBER, "From 0 to 2.", placeholder="The connection's"),
        Field("max_iterations", "Most model calls in a turn", Kind.INTEGER, placeholder=str(DEFAULT_ITERATIONS)),
        model("triage_model", "Triage model", "No triage", "Judges whether a session is simple."),
        model("simple_model", "Model for simple sessions", "No triage"),
        Listed("Fallbacks", {"": ("The connection's own", None), "none": ("None", [])}, spares),
    ]
    return [Group("Persona", persona), Group("Model", models), Group("Behaviour", _FLAGS)]


async def _tools(visit: Visit, scope: Scope) -> list[Group]:
    servers = {every_tool_of(server): f"Every tool of {server}" for server in visit.config.document.mcp}
    tools = {name: name for name in sorted(await all_tools(visit.services))} | servers
    asking = {name: label for name, label in tools.items() if name not in FREE}
    hosts = Field("fetch_hosts", "Hosts", Kind.LIST, "With commas between.", placeholder="example.com, *.example.com")
    has = Listed(
        "Tools",
        {"": ("Every builtin tool", None)},
        Field("tools", "Its tools", Kind.CHECKS, "A plugin's tool reaches only an agent that lists it.", tools),
        BUILTIN_NAMES,
    )
    approved = Listed(
        "Runs without asking",
        {"": ("Only the free tools, such as read_file", []), "all": ("Every tool", ["*"])},
        Field("auto_approve", "Pre-approved tools", Kind.CHECKS, choices=asking),
        help="Where nobody can be asked, as on a schedule, the rest are refused.",
    )
    trusted = Listed(
        "Stays pre-approved after outside content",
        {"": ("Nothing: ask again", False), "all": ("Every pre-approved tool", True)},
        Field("trust_untrusted_content", "Tools that stay pre-approved", Kind.CHECKS, choices=asking),
        help="A web page or a customer's message can try to steer the agent.",
    )
    reach = Listed("fetch_url may reach", {"": ("Any public host", None), "none": ("No host", [])}, hosts)
    return [Group("What it has", [has]), Group("Pre-approval", [approved]), Group("Trust", [trusted, reach])]


def _has_boxes(config: Config, agent: Agent) -> bool:
    return len(config.agents_of(agent.project)) <= MOST_BOXES


async def _routes(visit: Visit, scope: Scope) -> list[Group]:
    agent = agent_of(scope)
    boxes = _has_boxes(visit.config, agent)
    kind, about = (Kind.CHECKS, "") if boxes else (Kind.LIST, "Names, with commas between.")
    peers = {peer.id: peer.name for peer in visit.config.agents_of(agent.project)} if boxes else {}
    others = {id_: name for id_, name in peers.items() if id_ != agent.id}
    message = Field("can_message", "May message", kind, about, others, "No other agent", cues=["message itself"])
    manage = Listed(
        "May manage",
        {"": ("Only itself", None), "none": ("Nobody", []), "all": ("Every agent of its project", [EVERYONE])},
        Field("can_manage", "Agents that it manages", kind, f"Itself only if it is named. {about}", peers),
        [agent.id if boxes else agent.name],
    )
    return [
        Group("Routes", [message], "One way, and within its project. It needs the tool `send_to_agent`."),
        Group("Admin scope", [manage], "Whose settings it may change from a chat, with `manage_agent`."),
    ]


async def _hooks(visit: Visit, scope: Scope) -> list[Group]:
    async def listed(kind: str, label: str, inherited: Sequence[str]) -> Listed:
        modes: dict[str, tuple[str, Any]] = {"": (f"The project's ({', '.join(inherited) or 'none'})", None)}
        field = await shared.plugin_field(visit, kind, kind, f"Its {kind}")
        return Listed(label, {**modes, "none": ("None", [])}, field, inherited)

    entry = agent_of(scope).project.entry
    hooks = await listed("hooks", "Hooks", entry.default_hooks)
    observers = await listed("observers", "Observers", entry.default_observers)
    return [
        Group("Rewriting", [hooks], "A hook can rewrite all that the model reads and says."),
        Group("Watching", [observers], "An observer is sent the agent's events."),
    ]


def _read(config: Config, scope: Scope) -> dict[str, Any]:
    agent = agent_of(scope)
    values = {key: getattr(agent.entry, key) for key in AGENT_KEYS}
    for key in PEER_KEYS if _has_boxes(config, agent) else ():
        if values[key]:
            values[key] = [
                peer.id if (peer := config.find_agent(name, agent.project)) else name for name in values[key]
            ]
    return values


async def _save(services: Services, scope: Scope, changes: dict[str, Any]) -> list[str]:
    agent = agent_of(scope)
    saved = await agents.save(services, agents.AgentChange(agent.id, changes, project=agent.project.id, must="exist"))
    needs = (text for key, tool in _NEEDS.items() if changes.get(key) for text in lacking(saved.agent, tool))
    return [*saved.warnings, *needs]


TABS = Tabs(
    "agents",
    lambda config, id_: Scope.of(choices.agent_with(config, id_)),
    (
        Tab("", "General", _general, _read, _save),
        Tab("tools", "Tools", _tools, _read, _save),
        Tab("routes", "Routes", _routes, _read, _save),
        Tab("hooks", "Hooks", _hooks, _read, _save),
        shared.SLOTS_TAB,
        shared.SANDBOX_TAB,
    ),
)
