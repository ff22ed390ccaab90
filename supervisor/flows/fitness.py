"""Which calls a flow may hold. Asked at promotion, and again before each replay."""

from collections.abc import Mapping

from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.store.flows import Step
from pepe.supervisor.tools.tool import Tool

_UNFIT = {
    "ask_user": "asks a person",
    **dict.fromkeys(("delegate", "run_graph", "send_to_agent"), "calls a model"),
    **dict.fromkeys(("goal", "schedule_task", "watch"), "sets up work that calls a model"),
    "end_session": "acts on a conversation",
}


def why_unfit(config: Config, agent: Agent, tools: Mapping[str, Tool], step: Step) -> str | None:
    """A clause about the step's tool. `tools` are those that the agent has."""
    if cause := _UNFIT.get(step.tool):
        return f"{cause}, which a flow never does"
    if (tool := tools.get(step.tool)) is None:
        return f"is not among the tools of {agent.handle}"
    if tool.plugin and (grants := config.plugin(tool.plugin, agent.project).grants) and grants.model:
        return f"may call a model (its plugin {tool.plugin} has that grant), which a flow never does"
    return None
