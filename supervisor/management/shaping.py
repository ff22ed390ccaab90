"""What manage_agent does. The fields written here are the only ones that chat can write on an agent."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from pepe.protocol.encoding import decode
from pepe.protocol.errors import ToolError, suggest
from pepe.protocol.text import one_line
from pepe.protocol.tools import is_listed
from pepe.sandbox.folder import Folder, Missing
from pepe.supervisor.agents import AgentChange, change_tools, save
from pepe.supervisor.config.agents import save_agent
from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.management import claims
from pepe.supervisor.management.authority import acting, managed, one_of, still_managing, within
from pepe.supervisor.management.confinement import inherited
from pepe.supervisor.management.inspection import FLAGS, as_text, described
from pepe.supervisor.management.power import require_unmentioned
from pepe.supervisor.slots import memory_files
from pepe.supervisor.tools.registry import check_names, listed_by
from pepe.supervisor.tools.tool import ToolContext
from pepe.supervisor.turn import prompt

PERSONA_CHARACTERS = 50_000
FACT_CHARACTERS = 2000

_SOUL, _MEMORY = "SOUL.md", "MEMORY.md"


async def get(ctx: ToolContext, config: Config, agent: Agent) -> str:
    soul = await asyncio.to_thread(_soul, ctx, agent)
    source = "Langfuse" if agent.entry.langfuse_prompt else _SOUL if soul else "system_prompt"
    persona = {"persona_from": source, "persona": soul or agent.entry.system_prompt}
    return as_text(ctx, {**described(config, agent), **persona})


async def create(ctx: ToolContext, name: str, persona: str) -> str:
    file = ctx.slots.services.file
    creator = acting(ctx, config := file.written())
    held = inherited(config, creator)

    def guard(now: Config) -> None:
        admin = acting(ctx, now)
        if not now.may_create(admin, name):
            raise ToolError(
                f"Sorry, an agent called {one_line(name, 80)!r} would not be one that you manage, so you cannot "
                "create it. The operator can, with `pepe agent add`."
            )
        require_unmentioned(now, admin, name)
        if inherited(now, admin) != held:
            raise ToolError("Your own settings have just changed, so nothing was created. Try again.")

    fields = {**held, "system_prompt": within(persona.strip(), PERSONA_CHARACTERS, "A persona") or None}
    # Not `save`, which takes the naming of a hook or a pin as the operator's word that it is trusted.
    saved = await asyncio.to_thread(
        save_agent, file, name, fields, all_tools=(), project=creator.project.id, must="be_new", guard=guard
    )
    limits = f" Like you, it is held by: {', '.join(held)}." if held else ""
    return f"Created {saved.agent.name}, with no tools.{limits}"


async def set_persona(ctx: ToolContext, agent: Agent, persona: str) -> str:
    if agent.entry.langfuse_prompt:
        raise ToolError(f"The persona of {agent.name} comes from Langfuse, and is changed there. Nothing was changed.")
    persona = within(persona, PERSONA_CHARACTERS, "A persona")

    def rewrite_soul() -> str:
        with ctx.slots.services.file.locked():
            folder = _workspace(ctx, agent)
            if not (soul := _text(folder, _SOUL, prompt.FILE_BYTES)).strip():
                return ""
            kept = ""
            if soul.strip() != agent.entry.system_prompt.strip():  # else it is the copy that this tool left
                folder.write(name := _unused_soul_name(folder), soul.encode())
                kept = f"; the old text is in {name}"
            folder.write(_SOUL, f"{persona}\n".encode())
        return f" Its {_SOUL} would have outranked that, so it was rewritten too{kept}."

    await asyncio.to_thread(_soul, ctx, agent)  # one that cannot be read is refused before anything changes
    done = await _set(ctx, agent, {"system_prompt": persona}, "a new persona")
    return done + await asyncio.to_thread(rewrite_soul)


def _soul(ctx: ToolContext, agent: Agent) -> str:
    return _text(_workspace(ctx, agent), _SOUL, prompt.FILE_BYTES).strip()


def _unused_soul_name(folder: Folder) -> str:
    taken = {entry.name for entry in folder.entries()}
    names = (f"SOUL.previous{f'-{number}' if number > 1 else ''}.md" for number in itertools.count(1))
    return next(name for name in names if name not in taken)


async def set_model(ctx: ToolContext, agent: Agent, name: str) -> str:
    return await _set(ctx, agent, {"model": name}, f"the model {name}")


async def set_flag(ctx: ToolContext, agent: Agent, flag: str, value: str) -> str:
    on = one_of(value.lower(), "value", ("on", "off")) == "on"
    return await _set(ctx, agent, {one_of(flag, "flag", FLAGS): on}, f"{flag} {value.lower()}")


async def add_tool(ctx: ToolContext, agent: Agent, name: str) -> str:
    services = ctx.slots.services
    check_names([name], await claims.tools_for(services, agent.project, name))
    await change_tools(services, agent.id, add=[name], project=agent.project.id, guard=still_managing(ctx, agent))
    return f"{agent.name} has {name} from its next message."


async def remove_tool(ctx: ToolContext, agent: Agent, name: str) -> str:
    if not is_listed(name, tools := listed_by(agent)):
        raise ToolError(f"{agent.name} has no tool {one_line(name, 80)!r}.{suggest(name, tools)}")
    services, guard = ctx.slots.services, still_managing(ctx, agent)
    await change_tools(services, agent.id, remove=[name], project=agent.project.id, guard=guard)
    return f"{agent.name} is without {name} from its next message."


async def remember(ctx: ToolContext, agent: Agent, fact: str) -> str:
    line = f"- {' '.join(within(fact, FACT_CHARACTERS, 'A fact').split())}\n"

    def append() -> None:
        with ctx.slots.services.file.locked():  # two facts added at once would each undo the other
            folder = _workspace(ctx, agent)
            text = _text(folder, _MEMORY, memory_files.FILE_BYTES)
            if text and not text.endswith("\n"):
                text += "\n"
            if len(data := (text + line).encode()) > memory_files.FILE_BYTES:
                raise ToolError(f"The {_MEMORY} of {agent.name} is full, so nothing was added.")
            folder.write(_MEMORY, data)

    await asyncio.to_thread(append)
    return f"Added to the {_MEMORY} of {agent.name}."


CHANGES: dict[str, Callable[[ToolContext, Agent, str], Awaitable[str]]] = {
    change.__name__: change for change in (set_persona, set_model, add_tool, remove_tool, remember)
}


async def _set(ctx: ToolContext, agent: Agent, fields: dict[str, Any], what: str) -> str:
    change = AgentChange(agent.id, fields, project=agent.project.id, must="exist")
    await save(ctx.slots.services, change, guard=still_managing(ctx, agent))
    return f"{agent.name} has {what} from its next message."


def _workspace(ctx: ToolContext, agent: Agent) -> Folder:
    """Under its present name, since the folder of an earlier one may be another agent's by now."""
    file = ctx.slots.services.file
    now = managed(ctx, file.current(), agent.id)
    return Folder(file.home.make(file.home.workspace(now.project.name, now.name)), f"{now.name}/")


def _text(folder: Folder, name: str, limit: int) -> str:
    with suppress(Missing):
        return decode(folder.read(name, limit))
    return ""
