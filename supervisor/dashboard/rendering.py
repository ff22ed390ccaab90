"""Templates. Whatever a template is given is text, unless a filter here has made it HTML."""

import hashlib
import re
import time
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from pepe.protocol.text import one_line, printable, well_formed
from pepe.supervisor.dashboard.sections import ROOT, SECTIONS
from pepe.supervisor.exports import prose
from pepe.supervisor.turn import clock

STATIC = Path(__file__).with_name("static")
_AGO = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def url(*parts: object, **query: object) -> str:
    """A page's path. Each part is one segment, and what is None or empty is left out of the query."""
    path = "/".join(quote(well_formed(str(part)), safe="") for part in parts)
    given = {name: well_formed(str(value)) for name, value in query.items() if value not in (None, "")}
    return f"{ROOT}/{path}{'?' * bool(given)}{urlencode(given)}"


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def markdown(text: str) -> Markup:
    return Markup(prose.as_html(text))


def duration(ms: float | None) -> str:
    if ms is None:
        return ""
    if ms < 1000:
        return f"{ms:.2g} ms" if ms < 10 else f"{ms:.0f} ms"
    return f"{ms / 1000:.3g} s" if ms < 120_000 else f"{ms / 60_000:,.0f} min"


def _code_spans(text: str) -> Markup:
    """For texts that are wholly ours, which put commands in backticks."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _bare_commands(text: str) -> Markup:
    """For errors and findings, which can quote a stranger. What has an argument or a flag keeps its backticks."""
    return Markup(re.sub(r"`(pepe(?: [a-z]+){1,2})`", r"<code>\1</code>", str(escape(printable(text)))))


@pass_context
def _when(context: Context, at: float) -> Markup:
    moment: datetime = clock.local(context["visit"].config, at)
    gone = time.time() - at
    size, unit = next((pair for pair in _AGO if abs(gone) >= pair[0]), _AGO[-1])
    near = f"{int(abs(gone) // size)} {unit}"
    shown = f"{moment:%Y-%m-%d}" if abs(gone) >= 7 * 86_400 else f"{near} ago" if gone >= 0 else f"in {near}"
    whole = f"{moment:%Y-%m-%d %H:%M:%S %Z}"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(moment.isoformat(timespec="seconds"), whole, shown)


@cache
def _static(name: str) -> str:
    return f"{ROOT}/static/{name}?v={hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:10]}"


def _finalize(value: object) -> object:
    """Marks that reorder or hide text are spelled out, as in a terminal."""
    if value is None:
        return ""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"url": url, "static": _static, "sections": SECTIONS}
    environment.filters |= {
        "markdown": markdown,
        "ticks": _code_spans,
        "message": _bare_commands,
        "when": _when,
        "duration": duration,
        "line": one_line,
        "number": "{:,}".format,
    }
    return environment
