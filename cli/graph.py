"""`pepe graph`"""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from pepe.cli import graph_history, graph_run, terminal
from pepe.cli.cron_options import Deliver, Input, Name, Overlap, Schedule, Timezone, Work, report
from pepe.cli.graph_run import GraphName, Owner
from pepe.cli.graph_text import graph_json, masked, outline
from pepe.cli.options import Allow, AsJson, ForAgent, ForProject, names
from pepe.cli.reading import piped_bytes
from pepe.cli.running import supervised
from pepe.protocol import limits
from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line
from pepe.protocol.wording import first_few
from pepe.supervisor.graphs import library, mermaid, runs
from pepe.supervisor.graphs.definition import as_written
from pepe.supervisor.graphs.describing import handle
from pepe.supervisor.graphs.records import Status
from pepe.supervisor.management.graph_changes import remove_graph, schedules_of
from pepe.supervisor.schedule import foresight, jobs
from pepe.supervisor.slots.services import Services

app = typer.Typer(help="Import, run and schedule workflows of several steps.", no_args_is_help=True)


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A graph in JSON, or - for standard input.")],
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="AGENT", help="The owner, for a file that names none.")
    ] = None,
    project: ForProject = None,
    overwrite: Annotated[
        bool, typer.Option("--force", "--overwrite", help="Replace the agent's graph of that name.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check a graph and store it. All its problems are reported at once."""

    async def work(services: Services) -> None:
        config, piped = services.file.current(), str(file) == "-"
        done = await library.import_graph(
            services,
            await piped_bytes(limits.CONFIG_BYTES) if piped else await asyncio.to_thread(_read, file),
            owner=None if agent is None else config.agent(agent, project),
            overwrite=overwrite,
            project=project,
            what="The piped graph" if piped else str(file),
        )
        fields, warnings = graph_json(config, done.stored), [str(warning) for warning in done.warnings]
        if (owner := done.stored.graph.agent(config)) and owner.key is None:
            warnings.append(
                f"{owner.handle} only stands in until its project has an agent, and the graph would then have no "
                f"owner. To keep both: `pepe agent add {owner.handle}`."
            )
        if done.replaced:
            warnings += await asyncio.to_thread(_about_schedules, services, done.stored)
        if as_json:
            terminal.answer_json(masked(services, {**fields, "replaced": done.replaced, "warnings": warnings}))
        else:
            terminal.answer(f"{'Replaced' if done.replaced else 'Imported'} {fields['name']} for {fields['agent']}.")
            given = ' --input "TEXT"' * graph_run.takes_input(done.stored.graph)
            terminal.say(f"Run it with: pepe graph run {fields['agent']} {fields['name']}{given}")
        for warning in warnings:
            terminal.warn(services.secrets.mask(warning))

    supervised(work)


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(limits.CONFIG_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {one_line(str(file), 500)}: {error.strerror}.") from error


def _about_schedules(services: Services, stored: library.StoredGraph) -> list[str]:
    enabled = (job for job in schedules_of(services, stored) if job.next_at is not None)
    return [f"{job.id}: {text}" for job in enabled for text in foresight.warnings(services, job)]


@app.command("list")
def list_(agent: ForAgent = None, project: ForProject = None, as_json: AsJson = False) -> None:
    """List the stored graphs."""

    async def work(services: Services) -> None:
        config = services.file.current()
        scope = config.scope(agent, project)
        graphs = library.listed(services, scope.agent, scope.project)
        found = [graph_json(config, stored) for stored in graphs]
        if as_json:
            terminal.answer_json(found)
        elif not found:
            terminal.say("There are no graphs here. `pepe graph import FILE` adds one.")
        else:
            rows = ((item["agent"], item["name"], item["nodes"], terminal.moment(item["updated_at"])) for item in found)
            terminal.table(("agent", "name", "nodes", "updated"), rows)
            if left := next((stored for stored in graphs if not stored.graph.agent(config)), None):
                terminal.say(
                    "`show` and `remove` take a removed agent's id in place of its name: "
                    f"pepe graph remove {left.agent_id} {left.name}"
                )

    supervised(work)


@app.command()
def show(
    agent: Owner,
    name: GraphName,
    project: ForProject = None,
    drawn: Annotated[bool, typer.Option("--mermaid", help="Draw it as a Mermaid flowchart.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as a file that `import` takes.")] = False,
) -> None:
    """Print a graph's nodes and edges."""
    if drawn and as_json:
        raise UsageError("Give --mermaid or --json, not both.")

    async def work(services: Services) -> None:
        config = services.file.current()
        stored = library.find_for_operator(services, agent, project, name)
        written = as_written(stored.graph, config)
        shown = masked(services, written)
        if drawn:
            terminal.answer(mermaid.draw(stored.graph))
        elif as_json:
            terminal.answer_json(shown)
        else:
            terminal.answer(outline(shown, handle(config, stored), schedules_of(services, stored)))
        if shown != written and not drawn:
            terminal.warn("The graph holds a secret, which is masked here.")
        if sources := sorted({outside.source for outside in stored.graph.outside}):
            terminal.warn(
                f"An agent wrote this graph after reading outside content ({', '.join(sources)}), so every run of it "
                "counts as having read that too. Once you have checked it, import what --json prints to clear this."
            )

    supervised(work)


app.command("run")(graph_run.run)
app.command("runs")(graph_history.runs)
app.command("inspect")(graph_history.inspect)
app.command("resume")(graph_run.resume)
app.command("cancel")(graph_run.cancel)


@app.command()
def remove(agent: Owner, name: GraphName, project: ForProject = None, as_json: AsJson = False) -> None:
    """Delete a graph and disable its schedules. Runs that have started can still finish."""

    async def work(services: Services) -> None:
        stored = library.find_for_operator(services, agent, project, name)
        owner = handle(services.file.current(), stored)
        disabled = [job.id for job in await remove_graph(services, stored)]
        unfinished = [
            run.id
            for status in (Status.RUNNING, Status.WAITING_HUMAN)
            for run in runs.listed(services, graph_id=stored.id, status=status, limit=graph_history.MOST_LISTED)
        ]
        if as_json:
            removed = {"id": stored.id, "agent": owner, "name": stored.name}
            terminal.answer_json({**removed, "unfinished_runs": unfinished, "disabled_schedules": disabled})
            return
        terminal.answer(f"Removed {stored.name} of {owner}. Its runs stay in `pepe graph runs`.")
        if unfinished:
            terminal.answer(
                f"These have their own copy of it and can still finish: {first_few(unfinished)}. "
                "`pepe graph cancel RUN` ends one."
            )
        if disabled:
            terminal.answer(
                f"Its schedules are disabled, and will not run a new graph of that name: {first_few(disabled)}. "
                "`pepe cron remove ID` deletes one with its history."
            )

    supervised(work)


@app.command("schedule")
def schedule_(
    agent: Owner,
    graph: GraphName,
    schedule: Schedule,
    input_: Input = None,
    timezone: Timezone = None,
    deliver: Deliver = "log",
    allow: Allow = None,
    name: Name = None,
    overlap: Overlap = False,
    project: ForProject = None,
    as_json: AsJson = False,
) -> None:
    """Run a graph on a schedule. `pepe serve` fires it, and `pepe cron` manages it."""

    async def work(services: Services) -> None:
        owner = services.file.current().agent(agent, project)
        stored = library.find(services, owner, graph)
        text = await graph_run.input_for(stored.graph, input_, from_pipe=False)
        job = await jobs.add(
            services,
            owner,
            Work("graph", text, stored.id),
            schedule,
            name=name,
            timezone=timezone,
            deliver=deliver,
            allow=names(",".join(allow or ())),
            overlap=overlap,
        )
        await report(services, job, "Added", as_json)

    supervised(work)
