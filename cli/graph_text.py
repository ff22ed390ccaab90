"""Graphs and their runs, as the commands show them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pepe.cli.watching import duration
from pepe.supervisor.config.view import Config
from pepe.supervisor.graphs.definition import END
from pepe.supervisor.graphs.describing import handle
from pepe.supervisor.graphs.library import StoredGraph
from pepe.supervisor.graphs.records import Run, Step
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Job

_EDGES = ("id", "type", "next", "verdicts")


def masked(services: Services, value: Any) -> Any:
    """Text by text, since JSON's escapes would hide a secret from the mask."""
    if isinstance(value, dict):
        return {key: masked(services, item) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(services, item) for item in value]
    return services.secrets.mask(value) if isinstance(value, str) else value


def quoted(text: str, indent: str = "  ") -> str:
    """The bar keeps its lines from passing for ours."""
    return "\n".join(f"{indent}| {line}".rstrip() for line in text.strip("\r\n").split("\n"))


def graph_json(config: Config, stored: StoredGraph) -> dict[str, Any]:
    return {
        "id": stored.id,
        "agent": handle(config, stored),
        "name": stored.name,
        "nodes": len(stored.graph.nodes),
        "outside": sorted({outside.source for outside in stored.graph.outside}),
        "created_at": stored.created_at,
        "updated_at": stored.updated_at,
    }


def run_json(config: Config, run: Run) -> dict[str, Any]:
    return {**vars(run), "agent": handle(config, run), "outside": sorted({outside.source for outside in run.outside})}


def outline(written: Mapping[str, Any], owner: str, jobs: Sequence[Job]) -> str:
    """Of a graph in the form of its file."""
    lines = [
        f"graph {written['name']} of {owner}: starts at {written['entry']}, takes {written['max_steps']} steps at most"
    ]
    for job in jobs:
        lines.append(f"schedule {job.id}: {job.expression} ({job.timezone}){', disabled' * (job.next_at is None)}")
    for key, value in written.get("state", {}).items():
        lines += _field(f"state {key}", value, "")
    for node in written["nodes"]:
        edges = ", ".join(f"{word} -> {target}" for word, target in node.get("verdicts", {}).items())
        lines.append(f"\n{node['id']} ({node['type']}) {edges or '-> ' + node.get('next', END)}")
        lines += (line for key, value in node.items() if key not in _EDGES for line in _field(key, value, "  "))
    return "\n".join(lines)


def _field(name: str, value: Any, indent: str) -> Iterator[str]:
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _field(f"{name.removesuffix('s')} {number}", item, indent)
        return
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    yield f"{indent}{name}:\n{quoted(text, indent + '  ')}" if "\n" in text else f"{indent}{name}: {text}"


def step_title(step: Step) -> str:
    return f"[{step.number}] {step.node} ({step.type}{f', visit {step.visit}' * (step.visit > 1)})"


def step_end(step: Step) -> str:
    if step.error is not None:
        return f"failed after {duration(step.ms)}"
    timed = "answered" if step.type == "human" else f"{step.verdict or 'done'} in {duration(step.ms)}"
    return f"{'skipped' if step.skipped else timed} -> {step.next or END}"
