"""Whether the calling agent may make a change, by the config as it is now and not as its turn began."""

from collections.abc import Collection

from pepe.protocol.errors import ToolError, suggest
from pepe.protocol.text import one_line, well_formed
from pepe.supervisor.config.file import Guard
from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.tools.tool import ToolContext


def acting(ctx: ToolContext, config: Config) -> Agent:
    """The caller, found by its id: a namesake does not count."""
    if found := config.find_same(ctx.slots.caller.agent):
        return found
    raise ToolError("You have been removed from the config, so you can no longer do this.")


def managed_by(config: Config, admin: Agent) -> list[Agent]:
    agents = config.agents_of(admin.project) or [admin]
    return [agent for agent in agents if config.may_manage(admin, agent)]


def managed(ctx: ToolContext, config: Config, reference: str | None = None) -> Agent:
    """The agent so named, or the caller itself. The refusal is the same whether or not there is such an agent."""
    admin = acting(ctx, config)
    own = reference is None or reference in (admin.id, admin.name)
    target = admin if own else config.find_agent(reference or "", admin.project)
    if target and config.may_manage(admin, target):
        return target
    names = [agent.name for agent in managed_by(config, admin)]
    whom = "yourself" if own else repr(one_line(reference or "", 80))
    raise ToolError(
        f"Sorry, you do not manage {whom}.{'' if own else suggest(reference or '', names)} "
        f"You manage: {', '.join(names) or 'no agent'}. The operator can change that with `pepe agent manage`."
    )


def still_managing(ctx: ToolContext, target: Agent) -> Guard:
    def guard(config: Config) -> None:
        managed(ctx, config, target.id)

    return guard


def is_at_home(ctx: ToolContext, config: Config) -> bool:
    """Whether the caller belongs to the default project, which is the operator's own."""
    return acting(ctx, config).project.id == config.project().id


def require_home(ctx: ToolContext, config: Config, command: str) -> None:
    if not is_at_home(ctx, config):
        raise ToolError(
            "Sorry, that changes the whole installation, which only agents of the default project may do. "
            f"The operator can do it with `{command}`."
        )


def needed(value: str | None, parameter: str, action: str) -> str:
    if value is None or not value.strip():
        raise ToolError(f"{action} needs {parameter!r}.")
    return value.strip()


def within(text: str, limit: int, what: str) -> str:
    if len(text) > limit:
        raise ToolError(f"{what} can have {limit:,} characters at most, and this has {len(text):,}.")
    return well_formed(text)


def one_of(value: str, parameter: str, known: Collection[str]) -> str:
    if value not in known:
        allowed = f"{suggest(value, known)} Use one of: {', '.join(known)}."
        raise ToolError(f"{one_line(value, 80)!r} is no {parameter} that this tool takes.{allowed}")
    return value
