"""What will go wrong on a channel, said before a message comes."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence

from pepe.protocol.errors import PepeError
from pepe.protocol.tools import MCP_PLUGIN
from pepe.protocol.wording import first_few
from pepe.supervisor.channels import describing, settings
from pepe.supervisor.channels.describing import command
from pepe.supervisor.config.connections import whereabouts
from pepe.supervisor.config.presence import SERVER
from pepe.supervisor.config.view import Agent, Channel, Config
from pepe.supervisor.permissions.gate import FREE, covers
from pepe.supervisor.platforms.providers import adapter_type
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import BUILTIN_NAMES, all_tools, expanded, listed_by
from pepe.supervisor.tools.tool import Tool

NO_SERVER = "No `pepe serve` is running for this home, and only a running one answers on channels."
_MILD_BUILTINS = ("send_file", "end_session")
_MOST_NAMED = 8


def is_served(services: Services) -> bool:
    return services.presence.is_here(SERVER)


def next_steps(config: Config, channel: Channel, listening: tuple[str, int] | None = None) -> list[str]:
    adapter, url = adapter_type(channel.provider), describing.url_of(config, channel, listening)
    steps = [adapter.next_steps.replace("{url}", url or "")]
    if url and channel.provider != "webhook" and not describing.public_host(config):
        steps.append(
            "The platform has to reach that path over HTTPS. Put a proxy or a tunnel in front of the server, use its "
            "name in the URL, and add the name to server.hosts in the config."
        )
    if not channel.entry.open:
        steps.append(
            f"The channel is closed, and answers {describing.access(channel)}. To allow a sender: "
            f"`{command('allow', channel, 'ID')}`, with an id like {adapter.sender_example}. "
            f"`{command('show', channel)}` lists those who were turned away."
        )
    return [*filter(None, steps), f"To try its credentials: `{command('test', channel)}`."]


async def warnings(services: Services, channel: Channel) -> list[str]:
    """For whoever has just changed it."""
    return [*await asyncio.to_thread(_unset, services, channel), *await _risks(services, channel)]


async def findings(services: Services) -> AsyncIterator[tuple[str, str]]:
    """For the doctor: a level and a text. It has a check of its own for secrets."""
    config = services.file.current()
    if any(channel.entry.enabled for channel in config.channels) and not is_served(services):
        yield "warning", NO_SERVER
    for channel in config.channels:
        async for level, text in _findings_of(services, config, channel):
            yield level, f"{channel.handle}: {text}"


async def _findings_of(services: Services, config: Config, channel: Channel) -> AsyncIterator[tuple[str, str]]:
    if not (agent := config.agent_on(channel)):
        fix = command("set", channel, "--agent", "AGENT")
        yield "problem" if channel.entry.enabled else "warning", f"its agent does not exist. Choose one: `{fix}`"
        return
    if not channel.entry.enabled:
        yield "ok", "disabled"
        return
    state = await asyncio.to_thread(describing.standing, services, channel)
    problems = [text async for text in _faults(services, config, channel)]
    problems += [f"polling fails: {state.polling_trouble}"] if state.polling_trouble else []
    for text in problems:
        yield "problem", text
    if (who := describing.access(channel)) == "nobody":
        yield "warning", f"it answers nobody. To allow a sender: `{command('allow', channel, 'ID')}`"
    elif not problems:
        yield "ok", f"{agent.handle} answers {who} on {channel.provider}. `{command('test', channel)}` tries it"
    if state.last_error:
        yield "warning", f"messages out: {state.queued:,} queued, {state.failed:,} failed. {state.last_error}"
    for text in await _risks(services, channel):
        yield "warning", text


async def _faults(services: Services, config: Config, channel: Channel) -> AsyncIterator[str]:
    try:
        declared = await settings.declared_by(services, channel.project, channel.provider)
    except PepeError as error:
        yield str(error)
        return
    for key in settings.missing(declared, channel.entry.config):
        yield f"{key} is not set. To set it: `{command('set', channel)} {settings.how_to_give(channel.provider, key)}`"
    if twin := await asyncio.to_thread(settings.twin_of, services.secrets, config, channel):
        yield f"it has the same token as {twin.handle}, and a bot can serve only one channel"


def _unset(services: Services, channel: Channel) -> list[str]:
    references = {key: value for key, value in channel.entry.config.items() if "${" in value or value[:5] == "file:"}
    return [
        f"Its {key} refers to {whereabouts(value)}, which has no value here. The server will need one."
        for key, value in references.items()
        if not value.startswith("exec:") and services.secrets.peek(value) == value
    ]


async def _risks(services: Services, channel: Channel) -> list[str]:
    config = services.file.current()
    if (agent := config.agent_on(channel)) is None:
        return []
    listed = listed_by(agent)
    # Finding tools beyond the builtins can start plugins and MCP servers.
    known = services.builtin_tools if set(listed) <= set(BUILTIN_NAMES) else await all_tools(services)
    gated = {name: known[name] for name in expanded(listed, known) if name in known and name not in FREE}
    return [*_of_openness(channel, agent), *_of_tools(config, channel, agent, gated)]


def _of_openness(channel: Channel, agent: Agent) -> Iterator[str]:
    if channel.entry.open:
        yield f"It is open to anyone. {risk_of_opening(agent)}"


def risk_of_opening(agent: Agent) -> str:
    return (
        f"All senders share the memory and files of {agent.handle}, so one can get at what another left there, and at "
        "whatever you keep there. Give it an agent of its own, with few tools."
    )


def _of_tools(config: Config, channel: Channel, agent: Agent, gated: Mapping[str, Tool]) -> Iterator[str]:
    entry, polls = agent.entry, adapter_type(channel.provider).polls
    passing = [name for name in gated if covers(entry.auto_approve, name)]
    trusted = [name for name in passing if covers(entry.trust_untrusted_content, name)]
    strong = [name for name, tool in gated.items() if _is_strong(config, agent, name, tool)]
    if handed := [name for name in (trusted if not polls or channel.entry.open else passing) if name in strong]:
        who = "Anyone" if channel.entry.open else "Each allowed sender"
        yield f"{who} can have {agent.handle} run these, and nobody is asked: {first_few(handed, _MOST_NAMED)}."
    fate = "wait for an approver's yes" if channel.entry.approvers else "be refused"
    always = not polls or channel.entry.open

    def stopped(names: Sequence[str]) -> str:
        at_once = [name for name in names if always or name not in passing]
        later = [name for name in names if name not in at_once]
        said = [f"On this channel these will {fate}: {first_few(at_once, _MOST_NAMED)}."] if at_once else []
        after = "After outside content, such as an attachment or a networked plugin's result,"
        return " ".join([*said, *([f"{after} these will {fate}: {first_few(later, _MOST_NAMED)}."] if later else [])])

    if mild := [name for name in gated if name not in trusted and name not in strong]:
        yield f"{stopped(mild)} To let every sender use them: `{_allowing(agent, mild)}`"
    if held := [name for name in strong if name not in trusted and (always or name not in passing)]:
        asking = command("allow", channel, "ID", "--approver")
        remedy = "" if channel.entry.approvers else f" To be asked about each call instead: `{asking}`"
        yield f"{stopped(held)} They can do too much to be pre-approved for senders.{remedy}"


def _is_strong(config: Config, agent: Agent, name: str, tool: Tool) -> bool:
    """Whether it may run programs, write the agent's files or change the config. An MCP server might do any."""
    if tool.plugin is None:
        return name not in _MILD_BUILTINS
    grants = config.plugin(tool.plugin, agent.project).grants
    return tool.plugin.startswith(MCP_PLUGIN) or bool(grants and (grants.exec or grants.workspace == "write"))


def _allowing(agent: Agent, tools: Sequence[str]) -> str:
    """Each flag replaces its list, so it repeats what is there."""
    words = ["pepe", "agent", "add", agent.handle]
    for key in ("auto_approve", "trust_untrusted_content"):
        held = getattr(agent.entry, key)
        if more := [name for name in tools if not covers(held, name)]:
            words += [settings.flag_of(key), ",".join([*(held or ()), *more])]
    return shlex.join(words)
