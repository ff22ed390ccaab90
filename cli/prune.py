"""`pepe prune`"""

from dataclasses import asdict
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson
from pepe.cli.running import supervised
from pepe.supervisor.slots.services import Services

_MOST = 2**31


def command(
    traces_days: Annotated[
        int | None, typer.Option(min=1, max=_MOST, metavar="N", help="In place of retention.traces_days.")
    ] = None,
    traces_mb: Annotated[
        int | None, typer.Option(min=1, max=_MOST, metavar="N", help="In place of retention.traces_mb.")
    ] = None,
    sessions_days: Annotated[
        int | None, typer.Option(min=1, max=_MOST, metavar="N", help="In place of retention.sessions_days.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and delete nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete the traces, logs, sessions and graph runs that are past the retention settings."""
    from pepe.supervisor.retention.health import in_mib
    from pepe.supervisor.retention.pruning import Pruned, prune

    given = {"traces_days": traces_days, "traces_mb": traces_mb, "sessions_days": sessions_days}

    async def work(services: Services) -> Pruned:
        changes = {key: value for key, value in given.items() if value}
        settings = services.file.current().document.retention.model_copy(update=changes)
        return await prune(services, settings, dry_run=dry_run)

    pruned = supervised(work)
    if as_json:
        terminal.answer_json({**asdict(pruned), "dry_run": dry_run})
        return
    sized = {"traces": pruned.traces, "logs": pruned.logs, "results": pruned.results}
    rows = [(kind, str(taken.count), in_mib(taken.bytes)) for kind, taken in sized.items()]
    rows += [("sessions", str(pruned.sessions), "-"), ("graph runs", str(pruned.graph_runs), "-")]
    rows += [(kind, str(getattr(pruned, kind)), "-") for kind in ("graphs", "flows", "watches")]
    terminal.table(("kind", "would go" if dry_run else "deleted", "size"), rows)
