"""The changes to agents and projects that the commands, the chat tools and the dashboard share.

Each validates under the config's lock, and takes a `guard` that runs there first. Those that are not async block.
"""

from pepe.supervisor.agents.describing import describe_agent, describe_agents, describe_project
from pepe.supervisor.agents.links import set_managed, set_route
from pepe.supervisor.agents.projects import set_project
from pepe.supervisor.agents.removal import Removed, remove_agent, remove_project
from pepe.supervisor.agents.renaming import Renamed, rename_agent, rename_connection, rename_project
from pepe.supervisor.agents.saving import AgentChange, add_owner, change_tools, save
from pepe.supervisor.config.agents import Saved, add_project, set_default_agent

__all__ = [
    "AgentChange",
    "Removed",
    "Renamed",
    "Saved",
    "add_owner",
    "add_project",
    "change_tools",
    "describe_agent",
    "describe_agents",
    "describe_project",
    "remove_agent",
    "remove_project",
    "rename_agent",
    "rename_connection",
    "rename_project",
    "save",
    "set_default_agent",
    "set_managed",
    "set_project",
    "set_route",
]
