"""`pepe graph run`, `resume` and `cancel`."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.asking import TerminalPerson
from pepe.cli.graph_text import quoted, run_json, step_end, step_title
from pepe.cli.options import Allow, AsJson, ForProject, names
from pepe.cli.reading import INPUT_BYTES, as_text, piped_bytes
from pepe.cli.running import supervised
from pepe.cli.watching import Watcher
from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.config.view import Agent
from pepe.supervisor.delivery import results
from pepe.supervisor.graphs import library, runs
from pepe.supervisor.graphs.definition import Graph
from pepe.supervisor.graphs.inputs import input_references, input_warnings
from pepe.supervisor.graphs.records import Delivery, Run, Status, Step, Terms
from pepe.supervisor.graphs.reports import resume_command
from pepe.supervisor.graphs.starting import checked_target, operators_terms
from pepe.supervisor.slots.services import Services

Owner = Annotated[str, typer.Argument(metavar="AGENT", help="The agent that owns the graph.")]
GraphName = Annotated[str, typer.Argument(metavar="GRAPH", help="The graph's name.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, as `runs` shows it.")]
Unattended = Annotated[
    bool, typer.Option("--unattended", help="Rehearse a scheduled run: nobody is asked, as under `pepe serve`.")
]


def run(
    agent: Owner,
    name: GraphName,
    input_: Annotated[
        str | None, typer.Option("--input", metavar="TEXT", help="The graph's {{input}}. It can be piped in instead.")
    ] = None,
    allow: Allow = None,
    unattended: Unattended = False,
    deliver: Annotated[
        str | None,
        typer.Option("--deliver", metavar="TARGET", help="Also send each question and the result there, as cron does."),
    ] = None,
    project: ForProject = None,
    as_json: AsJson = False,
) -> None:
    """Run a graph in its agent's workspace, until it ends or waits for a person."""
    terms = _terms(allow, unattended)

    async def work(services: Services) -> Run:
        config = services.file.current()
        owner = config.agent(agent, project)
        stored = library.find(services, owner, name)
        given = terms if deliver is None else replace(terms, deliver=_target(services, owner, stored.graph, deliver))
        text, progress = await input_for(stored.graph, input_, from_pipe=True), _Progress(services)
        return await progress.follow(runs.start(services, stored, text, given, progress.step, progress.events), as_json)

    _exit_as(supervised(work, attended=not unattended))


def resume(
    run_id: RunId,
    answer: Annotated[
        str | None, typer.Argument(metavar="[ANSWER]", help="If the run asked something. - reads standard input.")
    ] = None,
    allow: Allow = None,
    unattended: Unattended = False,
    project: ForProject = None,
    as_json: AsJson = False,
) -> None:
    """Answer a run that waits, or continue one whose process has died."""
    terms, typed_at = _terms(allow, unattended), time.time()

    async def work(services: Services) -> Run:
        found, progress = find(services, run_id, project), _Progress(services)
        text = as_text(await piped_bytes(INPUT_BYTES)) if answer == "-" else answer
        going = runs.resume(services, found.id, text, terms, progress.step, progress.events, asked_before=typed_at)
        return await progress.follow(going, as_json)

    _exit_as(supervised(work, attended=not unattended))


def cancel(run_id: RunId, project: ForProject = None, as_json: AsJson = False) -> None:
    """End a run for good, in whichever process it is."""

    async def work(services: Services) -> None:
        ended = await runs.cancel(services, find(services, run_id, project).id)
        if as_json:
            terminal.answer_json(run_json(services.file.current(), ended))
        else:
            terminal.answer(f"Cancelled {ended.id} at node {ended.node}. What its nodes have done is not undone.")

    supervised(work)


def find(services: Services, run_id: str, project: str | None) -> Run:
    within, found = None if project is None else services.file.current().project(project), runs.find(services, run_id)
    if within and within.id != found.project_id:
        raise UsageError(f"There is no run {found.id!r} in project {within.name}. See `pepe graph runs`.")
    return found


def takes_input(graph: Graph) -> bool:
    return bool(input_references(graph))


async def input_for(graph: Graph, given: str | None, *, from_pipe: bool) -> str:
    """Standard input is left alone unless it is wanted: in a script it may stay open, or be a loop's."""
    references = input_references(graph)
    if given == "-" or (given is None and from_pipe and references and sys.stdin and not os.isatty(0)):
        given = as_text(await piped_bytes(INPUT_BYTES))
    for warning in input_warnings(graph, given):
        terminal.warn(warning)
    return given or ""


def _target(services: Services, owner: Agent, graph: Graph, written: str) -> str:
    target, warnings = checked_target(services, owner, graph, written)
    for warning in warnings:
        terminal.warn(warning)
    return target


def _terms(allow: list[str] | None, unattended: bool) -> Terms:
    return operators_terms(None if unattended else TerminalPerson.find(), names(",".join(allow or ())), unattended)


def _exit_as(ended: Run) -> None:
    if ended.status in (Status.FAILED, Status.CANCELLED):
        raise typer.Exit(1)


@dataclass
class _Progress:
    """Nodes and their tool calls go to stderr. Of all the models' replies, only the result goes to stdout."""

    services: Services
    events: Watcher = field(default_factory=lambda: Watcher(hidden=("slot_answered", "assistant", "assistant_delta")))
    run_id: str | None = None

    def step(self, step: Step) -> None:
        lines = [] if self.run_id else [f"run {step.run_id}"]
        lines.append(f"[{step.number}] {step.node}: {step_end(step)}" if step.finished else step_title(step))
        self.run_id = step.run_id
        try:
            terminal.say("\n".join(lines))
        except BrokenPipeError:
            terminal.discard_output()

    async def follow(self, going: Awaitable[Run], as_json: bool) -> Run:
        try:
            ended = await going
        except asyncio.CancelledError:
            with suppress(PepeError, OSError):
                if self.run_id:
                    terminal.say(f"\n{standing(runs.find(self.services, self.run_id))}")
            raise
        if as_json:
            terminal.answer_json(run_json(self.services.file.current(), ended))
        elif ended.status is Status.DONE:
            terminal.answer(ended.output or "")
        elif ended.status is Status.WAITING_HUMAN:
            terminal.answer(standing(ended))
        if ended.status is Status.FAILED:
            terminal.say(f"error: {standing(ended)}\nSee: pepe graph inspect {ended.id}")
        elif ended.status is Status.CANCELLED:
            terminal.say(standing(ended))
        if ended.delivery is Delivery.FAILED:
            terminal.warn(undelivered(ended))
        elif ended.delivery is Delivery.PENDING:
            terminal.warn(results.waits_in_outbox(ended.delivery_error))
        return ended


def standing(run: Run) -> str:
    """How it is, and what it needs."""
    if run.status is Status.WAITING_HUMAN:
        asked = quoted(run.question or "")
        return f"Run {run.id} is waiting_human at node {run.node}:\n{asked}\nTo go on: {resume_command(run)}"
    if run.abandoned:
        return (
            f"The process of run {run.id} died at node {run.node}. A `pepe serve` continues it by itself.\n"
            f"To go on now: {resume_command(run)}"
        )
    if run.status is Status.FAILED:
        return f"Run {run.id} failed. {run.error}"
    if run.status is Status.DONE:
        return f"Run {run.id} is done:\n{quoted(run.output or '')}"
    return f"Run {run.id} {'was' if run.status is Status.CANCELLED else 'is'} {run.status} at node {run.node}."


def undelivered(run: Run) -> str:
    cause = one_line(run.delivery_error or "", 600)
    return f"{run.deliver} was not told: {cause} `pepe graph resume {run.id}` tries again."
