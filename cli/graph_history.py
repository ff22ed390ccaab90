"""`pepe graph runs` and `inspect`."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.graph_run import RunId, find, standing, undelivered
from pepe.cli.graph_text import quoted, run_json, step_end, step_title
from pepe.cli.options import AsJson, ForAgent, ForProject
from pepe.cli.running import supervised
from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line, well_formed
from pepe.supervisor.graphs import library, mermaid
from pepe.supervisor.graphs.describing import handle, path
from pepe.supervisor.graphs.records import Delivery, Run, Status, Step
from pepe.supervisor.graphs.runs import definition, history, listed
from pepe.supervisor.slots.services import Services

MOST_LISTED = 1_000_000


def runs(
    agent: ForAgent = None,
    project: ForProject = None,
    graph: Annotated[str | None, typer.Option("--graph", metavar="GRAPH", help="Only those of this graph.")] = None,
    status: Annotated[
        str | None, typer.Option("--status", metavar="STATUS", help=f"One of {', '.join(Status)}.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=MOST_LISTED, metavar="N", help="The most to show.")] = 20,
    page: Annotated[int, typer.Option(min=1, max=MOST_LISTED, metavar="N", help="Which page; 1 is the newest.")] = 1,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first, also those that wait."""
    if status is not None and status not in list(Status):
        known = [item.value for item in Status]
        raise UsageError(f"No run is {one_line(status, 80)!r}.{suggest(status, known)} Use one of: {', '.join(known)}.")

    async def work(services: Services) -> None:
        config = services.file.current()
        scope = config.scope(agent, project)
        known = [item.name for item in library.listed(services, scope.agent, scope.project)] if graph else []
        # Any case finds a stored graph. One that was removed is found by its name as the runs show it.
        spelt = {item.lower(): item for item in known}
        name = graph if not graph or graph in known else spelt.get(graph.lower(), graph)
        found = listed(
            services,
            agent_id=scope.agent.id if scope.agent else None,
            project_id=scope.project.id if scope.project else None,
            graph=name and well_formed(name),
            status=status,
            limit=limit + 1,
            offset=(page - 1) * limit,
        )
        shown = found[:limit]
        if as_json:
            terminal.answer_json([run_json(config, run) for run in shown])
        elif shown:
            rows = ((run.id, terminal.moment(run.started_at), handle(config, run), *_cells(run)) for run in shown)
            terminal.table(("id", "started", "agent", "graph", "status", "node", "steps", "note"), rows)
        else:
            near = suggest(name, known) if name and name not in known else ""
            narrowed = agent or project or graph or status or page > 1
            terminal.say(f"No run matches.{near}" if narrowed else "There are none yet. `pepe graph run` starts one.")
        if any(run.abandoned for run in shown) and not as_json:
            terminal.say("`pepe graph resume RUN` continues a run whose process has died, and so does `pepe serve`.")
        if found[limit:]:
            terminal.say(f"There are older ones: --page {page + 1} lists them.")

    supervised(work)


def _cells(run: Run) -> tuple[object, ...]:
    note = "its process has died" if run.abandoned else run.question or run.error or ""
    return run.graph, run.status, run.node or "-", run.steps, one_line(note, 60)


def inspect(
    run_id: RunId,
    project: ForProject = None,
    drawn: Annotated[bool, typer.Option("--mermaid", help="Draw the graph with the way that the run took.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Print each reply whole, however long.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a run's whole history, with the trace of each node."""
    if drawn and as_json:
        raise UsageError("Give --mermaid or --json, not both.")

    async def work(services: Services) -> None:
        config, run = services.file.current(), find(services, run_id, project)
        # One that is running may have gone on since.
        steps = history(services, run.id, full=full)[: run.steps]
        if drawn:
            terminal.answer(mermaid.draw(definition(services, run.id), path(run, steps)))
        elif as_json:
            terminal.answer_json({**run_json(config, run), "history": [step.to_json() for step in steps]})
        else:
            terminal.answer("\n".join(_lines(run, handle(config, run), steps)))

    supervised(work)


def _lines(run: Run, agent: str, steps: Sequence[Step]) -> Iterator[str]:
    yield f"run {run.id} of {run.graph} ({agent}), {terminal.moment(run.started_at)}: {run.status}"
    if run.allow:
        yield f"allowed: {', '.join(run.allow)}"
    for step in steps:
        yield f"\n{step_title(step)}, {terminal.moment(step.started_at)}: {step_end(step)}"
        if step.traces:
            yield f"  trace: {', '.join(step.traces)}"
        if step.outside:
            yield f"  outside content: {', '.join(sorted({outside.source for outside in step.outside}))}"
        for label, text in (("asked", step.asked), ("reply", step.reply), ("error", step.error)):
            if text:
                yield f"  {label}:\n{quoted(text, '    ')}"
    yield f"\n{standing(run)}"
    if run.delivery is Delivery.FAILED:
        yield undelivered(run)
    elif run.delivery:
        yield f"Delivery to {run.deliver}: {run.delivery}. {one_line(run.delivery_error or '', 600)}".strip()
