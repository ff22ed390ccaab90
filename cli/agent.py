"""`pepe agent`"""

from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.cli.agent_fields import key_of, report, shown, value_of
from pepe.cli.arguments import AgentName, NewName
from pepe.cli.options import (
    AsJson,
    Everywhere,
    ForProject,
    NoContextFiles,
    Trust,
    check_scope,
    config_file,
    current_folder,
)
from pepe.cli.running import supervised, supervised_here
from pepe.cli.watching import Watcher
from pepe.protocol.errors import UsageError
from pepe.supervisor import agents
from pepe.supervisor.agents.links import lacking
from pepe.supervisor.config.agents import Must
from pepe.supervisor.config.view import EVERYONE
from pepe.supervisor.turn.preview import preview
from pepe.supervisor.turn.request import TurnRequest

app = typer.Typer(no_args_is_help=True, help="Add, change, connect and remove agents.")


def _option(metavar: str, help_: str) -> Any:
    return typer.Option(metavar=metavar, help=help_)


def _switch(flag: str, help_: str) -> Any:
    return typer.Option(f"--{flag}/--no-{flag}", help=help_)


Remove = Annotated[bool, typer.Option("--remove", help="Take it away instead.")]


@app.command()
def add(
    name: AgentName,
    model: Annotated[str | None, _option("MODEL", 'A model connection; "" for the default.')] = None,
    prompt: Annotated[str | None, _option("TEXT", "The system prompt.")] = None,
    description: Annotated[str | None, _option("TEXT", "What the agent is for.")] = None,
    tools: Annotated[str | None, _option("A,B", 'Its tools; "" for none. A new agent gets all there are now.')] = None,
    auto_approve: Annotated[str | None, _option("A,B", 'Tools that run without asking; "*" for all.')] = None,
    trust_untrusted_content: Annotated[
        str | None, _option("A,B", 'Pre-approved tools that stay so after outside content; "*" for all.')
    ] = None,
    fetch_hosts: Annotated[str | None, _option("A,B", 'The only hosts that fetch_url may reach; "*" for any.')] = None,
    can_message: Annotated[str | None, _option("A,B", "The agents that it may send a message to.")] = None,
    can_manage: Annotated[str | None, _option("A,B", 'The agents that it may manage; "*" for all, or none.')] = None,
    slots: Annotated[str | None, _option("SLOT:PLUGIN,…", "Slot occupants for this agent.")] = None,
    hooks: Annotated[str | None, _option("A,B", 'Hooks that may rewrite its text, in order; "" for none.')] = None,
    observers: Annotated[str | None, _option("A,B", 'Plugins that are sent its events; "" for none.')] = None,
    max_iterations: Annotated[str | None, _option("N", "The most model calls in one turn.")] = None,
    temperature: Annotated[str | None, _option("NUMBER", "How freely the model samples. From 0 to 2.")] = None,
    fallbacks: Annotated[str | None, _option("A,B", "Connections to fail over to, in place of its model's.")] = None,
    triage_model: Annotated[str | None, _option("MODEL", "The connection that judges if a session is simple.")] = None,
    simple_model: Annotated[str | None, _option("MODEL", "The connection for simple sessions.")] = None,
    langfuse_prompt: Annotated[str | None, _option("NAME", "The Langfuse prompt that holds its persona.")] = None,
    micro_compaction: Annotated[bool | None, _switch("micro-compaction", "Summarise one exchange a turn.")] = None,
    capability_nudge: Annotated[bool | None, _switch("capability-nudge", "Mention what else it can do.")] = None,
    skill_learning: Annotated[bool | None, _switch("skill-learning", "Offer to save hard work as a skill.")] = None,
    exempt_message_limit: Annotated[
        bool | None, _switch("exempt-message-limit", "Leave it out of its project's message limit.")
    ] = None,
    default: Annotated[bool, typer.Option("--default", help="Make it its project's default agent.")] = False,
    project: ForProject = None,
) -> None:
    """Add an agent. For one that exists, change only what is given."""
    texts = {
        "model": model,
        "system_prompt": prompt,
        "description": description,
        "tools": tools,
        "auto_approve": auto_approve,
        "trust_untrusted_content": trust_untrusted_content,
        "fetch_hosts": fetch_hosts,
        "can_message": can_message,
        "can_manage": can_manage,
        "slots": slots,
        "hooks": hooks,
        "observers": observers,
        "max_iterations": max_iterations,
        "temperature": temperature,
        "fallbacks": fallbacks,
        "triage_model": triage_model,
        "simple_model": simple_model,
        "langfuse_prompt": langfuse_prompt,
    }
    switches = {
        "micro_compaction": micro_compaction,
        "capability_nudge": capability_nudge,
        "skill_learning": skill_learning,
        "exempt_message_limit": exempt_message_limit,
    }
    fields = {key: value_of(key, text) for key, text in texts.items() if text is not None}
    fields |= {key: value for key, value in switches.items() if value is not None}
    _save(name, fields, project, default=default)


@app.command("set")
def set_(
    name: AgentName,
    field: Annotated[str, typer.Argument(help="A key of the config, or a flag of `add` without its dashes.")],
    value: Annotated[str | None, typer.Argument(help="As for that flag; on or off for a switch.")] = None,
    unset: Annotated[bool, typer.Option("--unset", help="Return the field to its default.")] = False,
    project: ForProject = None,
) -> None:
    """Change one field of an agent."""
    key = key_of(field)
    if unset == (value is not None):
        raise UsageError(f"Give either a value for {key}, or --unset.")
    fields = {key: None if value is None else value_of(key, value)}
    if key == "slots" and not fields[key]:
        raise UsageError(f"Slots are unset one at a time: `pepe slot clear SLOT --agent {name}`.")
    _save(name, fields, project, must="exist")


def _save(
    name: str, fields: dict[str, Any], project: str | None, *, default: bool = False, must: Must | None = None
) -> None:
    change = agents.AgentChange(name, fields, fields.pop("slots", {}), project, default, must)
    saved = supervised(lambda services: agents.save(services, change))
    report(saved.warnings, f"{'Added' if saved.is_new else 'Updated'} the agent {saved.agent.handle}.")


@app.command("list")
def list_(
    project: ForProject = None,
    everywhere: Everywhere = False,
    as_json: AsJson = False,
) -> None:
    """List a project's agents."""
    check_scope(project, everywhere)
    config = config_file().current()
    owner = config.project(project)
    listed = agents.describe_agents(config, None if everywhere else owner)
    if as_json:
        terminal.answer_json(listed)
    elif not listed:
        stand_in = ", so a stand-in with the builtin tools answers" if config.stand_in(owner) else ""
        flag = "" if owner is config.project() else f" --project {owner.name}"
        terminal.say(f"There are no agents{stand_in}. Add one: pepe agent add NAME{flag}")
    else:
        rows = (
            (
                agent["name"] + (" (default)" if agent["default"] else ""),
                agent["model"] or "(default)",
                len(agent["tools"]),
                *(shown(agent[key] or None) for key in ("auto_approve", "can_message")),
                _managed(agent["can_manage"]),
                shown(agent["slots"]),
                agent["description"],
            )
            for agent in listed
        )
        terminal.table(("agent", "model", "tools", "auto-approve", "messages", "manages", "slots", "description"), rows)


def _managed(names: list[str] | None) -> str:
    return "(itself)" if names is None else shown(names)


@app.command()
def show(name: AgentName, project: ForProject = None, as_json: AsJson = False) -> None:
    """Show every field of an agent."""
    file = config_file()
    config = file.current()
    agent = agents.describe_agent(config, file.home, config.agent(name, project))
    if as_json:
        terminal.answer_json(agent)
        return
    agent["can_manage"] = _managed(agent["can_manage"])
    persona = agent.pop("system_prompt")
    terminal.table(("field", "value"), ((key, shown(value)) for key, value in agent.items()))
    if persona:
        terminal.answer(f"\nsystem_prompt:\n{persona}")


@app.command("prompt")
def prompt_(
    name: AgentName, project: ForProject = None, no_context_files: NoContextFiles = False, trust: Trust = None
) -> None:
    """Print the system message as `pepe run` would send it from this folder."""
    request = TurnRequest("", agent=name, project=project, folder=current_folder(), context_files=not no_context_files)
    assembled = supervised_here(lambda services: preview(services, request, Watcher()), trust, project)
    terminal.answer(assembled.system)
    terminal.say(f"\nEach user message is sent with its time:\n{assembled.time_note}")


@app.command()
def route(
    from_: Annotated[str, typer.Argument(metavar="FROM", help="The agent that sends.")],
    to: Annotated[str, typer.Argument(metavar="TO", help="The agent that receives.")],
    remove: Remove = False,
    project: ForProject = None,
) -> None:
    """Let FROM send messages to TO. It does not let TO send any back."""
    sender = agents.set_route(config_file(), from_, to, remove=remove, project=project)
    warnings = [] if remove else lacking(sender, "send_to_agent")
    report(warnings, f"{sender.handle} may message: {', '.join(sender.entry.can_message) or 'nobody'}.")


@app.command()
def manage(
    admin: Annotated[str, typer.Argument(metavar="ADMIN", help="The agent that manages.")],
    target: Annotated[str, typer.Argument(metavar="TARGET", help='The agent that is managed, or "*".')],
    remove: Remove = False,
    project: ForProject = None,
) -> None:
    """Let ADMIN manage TARGET, or with "*" every agent of its project."""
    file = config_file()
    agent = agents.set_managed(file, admin, target, remove=remove, project=project)
    names = agent.entry.can_manage
    if names is None:
        whom = "only itself"
    elif EVERYONE in names:
        whom = f"every agent of project {agent.project.name}"
    else:
        whom = ", ".join(names) or "nobody"
        whom += "" if file.current().may_manage(agent, agent) else " (not itself)"
    report([] if remove else lacking(agent, "manage_agent"), f"{agent.handle} manages {whom}.")


@app.command()
def rename(old: AgentName, new: NewName, project: ForProject = None) -> None:
    """Rename an agent, and move its workspace."""
    renamed = agents.rename_agent(config_file(), old, new, project=project)
    report(renamed.warnings, f"Renamed the agent {renamed.old} to {renamed.new}. Its workspace is {renamed.folder}.")


@app.command()
def remove(name: AgentName, project: ForProject = None) -> None:
    """Remove an agent. Its files are moved to kept/ in the home."""
    removed = agents.remove_agent(config_file(), name, project=project)
    report(removed.warnings, f"Removed the agent {removed.name}. Its files are in {removed.kept}.")


@app.command()
def default(name: AgentName, project: ForProject = None) -> None:
    """Make an agent the one that answers in its project when none is named."""
    agent = agents.set_default_agent(config_file(), name, project=project)
    terminal.say(f"{agent.handle} is the default agent of project {agent.project.name}.")
