"""`pepe flow`"""

import json
from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.cli.asking import TerminalPerson
from pepe.cli.cron_options import Deliver, Name, Overlap, Schedule, Timezone, Work, add_and_report
from pepe.cli.options import Allow, AsJson, ForAgent, ForProject, Network, current_folder, names
from pepe.cli.running import supervised
from pepe.cli.watching import Watcher
from pepe.protocol.errors import UsageError
from pepe.protocol.events import Event, ToolCall
from pepe.protocol.text import one_line
from pepe.supervisor.config.view import Agent, Scope
from pepe.supervisor.flows import library, promotion, replay
from pepe.supervisor.privacy.tokens import each_text
from pepe.supervisor.schedule import jobs
from pepe.supervisor.schedule.kinds import FLOW
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.flows import Flow

app = typer.Typer(help="Replay proven tool calls, with no model.", no_args_is_help=True)

Named = Annotated[
    list[str], typer.Argument(metavar="[AGENT] FLOW", help="A flow's name, after that of its agent if need be.")
]


def _find(services: Services, words: list[str], agent: str | None, project: str | None) -> tuple[Agent, Flow]:
    if len(words) > (2 if agent is None else 1):
        raise UsageError("Name one flow, as NAME, as AGENT NAME or as NAME --agent AGENT.")
    owner = services.file.current().agent(words[0] if len(words) == 2 else agent, project)
    return owner, library.find(services, owner, words[-1])


def _fields(services: Services, agent: Agent, flow: Flow) -> dict[str, Any]:
    steps = each_text([vars(step) for step in flow.steps], services.secrets.mask)
    named = {"id": flow.id, "name": flow.name, "agent": agent.handle}
    return {**named, "steps": steps, "traces": flow.traces, "promoted_at": flow.promoted_at}


def _print(fields: dict[str, Any], heading: str, as_json: bool) -> None:
    if as_json:
        terminal.answer_json(fields)
        return
    terminal.answer(heading)
    for number, step in enumerate(fields["steps"], 1):
        terminal.answer(f"  {number}. {step['tool']} {json.dumps(step['arguments'], ensure_ascii=False)}")


@app.command()
def promote(
    name: Annotated[str, typer.Argument(metavar="FLOW", help="What to call the flow.")],
    runs: Annotated[list[str], typer.Option("--from", metavar="ID,ID", help="Two or more runs from `pepe traces`.")],
    agent: ForAgent = None,
    project: ForProject = None,
    overwrite: Annotated[bool, typer.Option("--force", "--overwrite", help="Replace the flow of that name.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a flow of runs that made the very same tool calls."""

    async def work(services: Services) -> None:
        owner = services.file.current().agent(agent, project)
        made = await promotion.promote(services, owner, name, names(",".join(runs)), overwrite=overwrite)
        _print(_fields(services, owner, made.flow), f"Promoted the flow {name} of {owner.handle}:", as_json)
        for note in made.notes:
            terminal.say(f"note: {note}")

    supervised(work)


@app.command("list")
def list_(agent: ForAgent = None, project: ForProject = None, as_json: AsJson = False) -> None:
    """List the flows."""

    async def work(services: Services) -> None:
        found = library.listed(services, services.file.current().scope(agent, project))
        if as_json:
            terminal.answer_json([_fields(services, *pair) for pair in found])
        elif not found:
            terminal.say("There are no flows. `pepe flow promote` makes one.")
        else:
            rows = (
                (owner.handle, flow.name, len(flow.steps), terminal.moment(flow.promoted_at), _tools(flow))
                for owner, flow in found
            )
            terminal.table(("agent", "name", "steps", "promoted", "tools"), rows)

    supervised(work)


def _tools(flow: Flow) -> str:
    return one_line(", ".join(dict.fromkeys(step.tool for step in flow.steps)), 60)


@app.command()
def show(words: Named, agent: ForAgent = None, project: ForProject = None, as_json: AsJson = False) -> None:
    """Show a flow's steps."""

    async def work(services: Services) -> None:
        owner, flow = _find(services, words, agent, project)
        heading = f"The flow {flow.name} of {owner.handle}, from the runs {', '.join(flow.traces)}:"
        _print(_fields(services, owner, flow), heading, as_json)

    supervised(work)


@app.command()
def run(
    words: Named,
    agent: ForAgent = None,
    project: ForProject = None,
    allow: Allow = None,
    here: Annotated[bool, typer.Option("--here", help="Work in this folder, not in the agent's workspace.")] = False,
    network: Network = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Replay a flow. It stops at the first step that fails or is denied."""

    async def work(services: Services) -> None:
        owner, flow = _find(services, words, agent, project)
        watcher, numbers = Watcher(as_json), iter(range(1, len(flow.steps) + 1))

        def follow(event: Event) -> None:
            if isinstance(event, ToolCall) and not as_json:
                terminal.say(f"step {next(numbers)} of {len(flow.steps)}")
            watcher(event)

        if not (here or as_json):
            workspace = services.file.home.workspace(owner.project.name, owner.name)
            terminal.say(f"note: Working in {workspace}. With --here it works in the current folder.")
        result = await replay.run(
            services,
            flow,
            person=TerminalPerson.find(),
            allow=names(",".join(allow or ())),
            emit=follow,
            folder=current_folder() if here else None,
            network=network,
        )
        if not as_json:
            terminal.answer(result.content.rstrip("\n"))

    supervised(work)


@app.command()
def schedule(
    words: Named,
    when: Schedule,
    agent: ForAgent = None,
    project: ForProject = None,
    name: Name = None,
    timezone: Timezone = None,
    deliver: Deliver = "log",
    allow: Allow = None,
    overlap: Overlap = False,
    as_json: AsJson = False,
) -> None:
    """Replay a flow on a schedule, in the agent's workspace."""

    async def work(services: Services) -> None:
        owner, flow = _find(services, words, agent, project)
        await add_and_report(
            services,
            owner,
            Work(FLOW, id=flow.id),
            when,
            name=name,
            timezone=timezone,
            deliver=deliver,
            allow=allow,
            overlap=overlap,
            as_json=as_json,
        )

    supervised(work)


@app.command()
def remove(words: Named, agent: ForAgent = None, project: ForProject = None) -> None:
    """Remove a flow, and disable its schedules."""

    async def work(services: Services) -> None:
        owner, flow = _find(services, words, agent, project)
        for job in jobs.listed(services, Scope.of(owner)):
            if (job.terms.work.kind, job.terms.work.id) == (FLOW, flow.id):
                await jobs.disable(services, job)
                terminal.say(f"note: Its schedule {job.id} is disabled. `pepe cron remove {job.id}` removes that too.")
        await library.remove(services, flow)
        terminal.answer(f"Removed the flow {flow.name} of {owner.handle}.")

    supervised(work)
