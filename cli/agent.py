"""`pepe agent`"""

from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson, ForProject, config_file, names
from pepe.cli.running import supervised
from pepe.protocol.errors import UsageError
from pepe.supervisor.agents import AgentChange, describe_agents, save

app = typer.Typer(no_args_is_help=True, help="Add, change and list agents.")


def _list_option(help_: str) -> Any:
    return typer.Option(metavar="A,B", help=help_)


@app.command()
def add(
    name: str,
    model: Annotated[str | None, typer.Option(metavar="NAME", help='A model connection; "" for the default.')] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt.")] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT", help="What the agent is for.")] = None,
    tools: Annotated[str | None, _list_option('Its tools; "" for none. A new agent gets all there are now.')] = None,
    auto_approve: Annotated[str | None, _list_option('Tools that run without asking; "*" for all.')] = None,
    trust_untrusted_content: Annotated[
        str | None, _list_option('Pre-approved tools that stay so after outside content; "*" for all.')
    ] = None,
    fetch_hosts: Annotated[str | None, _list_option('The only hosts that fetch_url may reach; "*" for any.')] = None,
    slots: Annotated[str | None, typer.Option(metavar="SLOT:PLUGIN,…", help="Slot occupants for this agent.")] = None,
    hooks: Annotated[str | None, _list_option('Plugins that may rewrite its text, in order; "" for none.')] = None,
    observers: Annotated[str | None, _list_option('Plugins that are sent its events; "" for none.')] = None,
    max_iterations: Annotated[int | None, typer.Option(metavar="N", help="The most model calls in one turn.")] = None,
    temperature: Annotated[float | None, typer.Option(metavar="X", help="From 0 to 2.")] = None,
    default: Annotated[bool, typer.Option("--default", help="Make it its project's default agent.")] = False,
    project: ForProject = None,
) -> None:
    """Add an agent. For one that exists, change only what is given."""
    texts = {"model": model, "system_prompt": prompt, "description": description}
    lists = {
        "tools": tools,
        "auto_approve": auto_approve,
        "trust_untrusted_content": trust_untrusted_content,
        "fetch_hosts": fetch_hosts,
        "hooks": hooks,
        "observers": observers,
    }
    numbers = {"max_iterations": max_iterations, "temperature": temperature}
    fields: dict[str, Any] = {
        **{key: text or None for key, text in texts.items() if text is not None},
        **{key: names(text) for key, text in lists.items() if text is not None},
        **{key: number for key, number in numbers.items() if number is not None},
    }
    if fields.get("fetch_hosts") == ["*"]:
        fields["fetch_hosts"] = None
    if fields.get("trust_untrusted_content") in (["true"], ["false"]):
        fields["trust_untrusted_content"] = fields["trust_untrusted_content"] == ["true"]
    change = AgentChange(name, fields, dict(map(_pin, names(slots or ""))), project, default)
    saved = supervised(lambda services: save(services, change))
    for warning in saved.warnings:
        terminal.warn(warning)
    terminal.say(f"{'Added' if saved.is_new else 'Updated'} the agent {saved.agent.handle}.")


def _pin(text: str) -> tuple[str, str]:
    slot, _, plugin = (part.strip() for part in text.partition(":"))
    if not (slot and plugin):
        raise UsageError(f"{text!r} is not SLOT:PLUGIN. For example: --slots memory:example_memory")
    return slot, plugin


@app.command("list")
def list_(
    project: ForProject = None,
    everywhere: Annotated[bool, typer.Option("--all", help="In every project.")] = False,
    as_json: AsJson = False,
) -> None:
    """List a project's agents."""
    config = config_file().current()
    agents = describe_agents(config, None if everywhere else config.project(project))
    if as_json:
        terminal.answer_json(agents)
    elif not agents:
        terminal.say("There are no agents, so a stand-in with the builtin tools answers. Add one: pepe agent add NAME")
    else:
        rows = (
            (
                agent["name"] + (" (default)" if agent["default"] else ""),
                agent["model"] or "(default)",
                len(agent["tools"]),
                ",".join(agent["auto_approve"]) or "-",
                ",".join(f"{slot}:{plugin}" for slot, plugin in agent["slots"].items()) or "-",
                agent["description"],
            )
            for agent in agents
        )
        terminal.table(("agent", "model", "tools", "auto-approve", "slots", "description"), rows)
