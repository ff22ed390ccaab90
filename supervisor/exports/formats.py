"""A transcript as a page, as Markdown, and as JSON Lines."""

import base64
import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files

from pepe.protocol.text import one_line, printable
from pepe.supervisor.exports import prose
from pepe.supervisor.exports.transcript import LABELS, Step, Transcript, arguments_of, gist, steps
from pepe.supervisor.sessions.tree import Role

JSONL_VERSION = 1


def as_html(transcript: Transcript) -> str:
    import jinja2

    here = files("pepe.supervisor.exports")
    style = (here / "page.css").read_text(encoding="utf-8")
    others, forks = list(transcript.others()), defaultdict(list)
    for branch in others:
        forks[branch.after].append(branch.items[-1].id)
    pages = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"markdown": prose.as_html, "moment": _moment, "one_line": one_line, "steps": steps}
    pages.filters |= {"arguments": arguments_of, "gist": gist}
    pages.tests["safe_image"] = prose.is_safe_image
    page = pages.from_string((here / "page.html").read_text(encoding="utf-8")).render(
        session=transcript.heading,
        main=transcript.main,
        running=transcript.running,
        others=others,
        forks=dict(forks),
        labels=LABELS,
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    return printable(page).lstrip() + "\n"


def as_markdown(transcript: Transcript) -> str:
    session = transcript.heading
    facts = {"Agent": session.agent, "Project": session.project, "Folder": session.folder}
    facts["Updated"] = _moment(session.updated_at)
    parts = [
        f"# Session {prose.escaped(session.key)}",
        "\n".join(f"- {name}: {prose.escaped(value)}" for name, value in facts.items() if value),
    ]
    for step in steps(transcript.main):
        parts += _markdown_of(step)
    if not transcript.main:
        parts.append("The active branch is empty.")
    if leaves := transcript.other_leaves():
        ends = ", ".join(map(str, leaves))
        parts += ["---", f"Left out: the branches that end at these entries, which `--leaf` exports: {ends}."]
    return "\n\n".join(parts) + "\n"


def as_jsonl(transcript: Transcript) -> str:
    records = [{"type": "session", "version": JSONL_VERSION, **vars(transcript.heading)}]
    records += ({"type": "entry", **transcript.fields(transcript.entry(id_))} for id_ in transcript.parents)
    # In ASCII, so that no reader takes U+2028 or U+0085 for the end of a line.
    return "".join(json.dumps(record) + "\n" for record in records)


def _markdown_of(step: Step) -> Iterator[str]:
    item = step.item
    yield f"## {LABELS[item.role]}{' (failed)' * (item.failed and item.role is not Role.ERROR)}"
    if item.role is Role.SHELL:
        yield prose.fenced(item.typed)
    if item.role is Role.USER and item.typed != item.text:
        yield from (prose.as_markdown(item.typed), "Sent as:", prose.fenced(item.text))
    elif item.role in (Role.SHELL, Role.TOOL, Role.NOTE, Role.ERROR):
        yield prose.fenced(item.text)
    elif item.text.strip():
        yield prose.as_markdown(item.text)
    for url in item.images:
        yield f"![image]({url})" if prose.is_safe_image(url) else f"Image, not loaded: {prose.escaped(one_line(url))}"
    for call, result in step.calls:
        yield f"### Tool call: {prose.escaped(call.name)}"
        if arguments := arguments_of(call):
            yield prose.fenced("\n".join(f"{name}: {value}" if name else value for name, value in arguments))
        if result:
            yield from ("It failed:" if result.failed else "Result:", prose.fenced(result.text))
        else:
            yield "It has no result."


def _moment(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(timestamp))
