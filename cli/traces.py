"""`pepe traces`"""

from collections.abc import Callable
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson, ForAgent, ForProject, Limit
from pepe.cli.running import supervised
from pepe.cli.watching import LINES, Fields, duration
from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.traces import Trace

_IN_FULL: dict[str, Callable[[Fields], str]] = {
    **LINES,
    "run_started": lambda event: f"user: {event['prompt']}",
    "assistant": lambda event: f"assistant: {event['text']}",
    "tool_call": lambda event: f"> {event['name']} {event['arguments']}",
    "tool_result": lambda event: f"  {event['output'].rstrip()} ({duration(event['ms'])})",
    "usage": lambda event: (
        f"{event['model']}: {'about ' * event['estimated']}"
        f"{event['input_tokens']} tokens in, {event['output_tokens']} out"
    ),
    "hook": lambda event: (
        f"  hook {event['plugin']} at {event['stage']}: {'changed' if event['changed'] else 'no change'}"
    ),
    "triage": lambda event: (
        f"triage by {event['triage_model']}: {event['verdict']}, so {event['chosen_model'] or 'its own model'} answers"
        + (f" ({event['detail']})" if event["detail"] else "")
    ),
    "file_changed": lambda event: (
        f"  changed {event['path']}: +{event['added']} -{event['removed']}\n{event['diff']}".removesuffix("\n")
    ),
    "hop": lambda event: f"  {event['to']} answers in run {event['run_id']}",
    "tainted": lambda event: f"  outside content from {event['source']}",
    "done": lambda event: f"done: {event['stop']}",
    "error": lambda event: f"error: {event['reason']}",
}


def command(
    run_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A run's id, its start, or last.")] = None,
    agent: ForAgent = None,
    project: ForProject = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """List the latest runs, or replay one."""

    async def work(services: Services) -> None:
        scope = services.file.current().scope(agent, project)
        project_id, agent_id = (item.id if item else None for item in (scope.project, scope.agent))
        if run_id not in (None, "last"):
            found = services.traces.starting_with(str(run_id).lower())
        else:
            found = services.traces.latest(1 if run_id else limit, project_id=project_id, agent_id=agent_id)
        if run_id is None:
            _list(found, as_json)
        elif len(found) == 1:
            _replay(found[0], services.traces.events(found[0].id), as_json)
        else:
            raise UsageError(f"{'Several runs match' if found else 'There is no run'} {run_id!r}. See `pepe traces`.")

    supervised(work)


def _list(traces: list[Trace], as_json: bool) -> None:
    if as_json:
        terminal.answer_json([vars(trace) for trace in traces])
    elif not traces:
        terminal.say("There are no runs yet.")
    else:
        rows = (
            (
                trace.id,
                terminal.moment(trace.started_at),
                trace.agent,
                trace.outcome,
                "-" if trace.ms is None else duration(trace.ms),
                one_line(trace.prompt, 50),
            )
            for trace in traces
        )
        terminal.table(("id", "started", "agent", "outcome", "took", "prompt"), rows)


def _replay(trace: Trace, events: list[Fields], as_json: bool) -> None:
    if as_json:
        terminal.answer_json({**vars(trace), "events": events})
        return
    terminal.answer(f"run {trace.id} of {trace.agent}, {terminal.moment(trace.started_at)}: {trace.outcome}")
    for event in events:
        text = _IN_FULL.get(event["type"], str)(event)
        terminal.answer(f"{event['at_ms'] / 1000:8.3f}  " + text.replace("\n", "\n" + " " * 12))
