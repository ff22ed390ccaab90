"""Checking a plugin that is not installed, and may be a stranger's."""

import asyncio
from functools import partial
from pathlib import Path

from pepe.protocol.description import Description
from pepe.protocol.errors import PepeError, UsageError, suggest
from pepe.protocol.failures import PluginFailure
from pepe.protocol.slots import HARNESS, INDEX_TIMEOUT_MS
from pepe.protocol.text import one_line
from pepe.supervisor.checks import samples
from pepe.supervisor.checks.calling import Line, check_arguments, kind_of
from pepe.supervisor.checks.cases import Case, Cases
from pepe.supervisor.checks.expectations import described
from pepe.supervisor.checks.report import Check, Report, Status
from pepe.supervisor.checks.scratch import Allowed, Scratch, scratch
from pepe.supervisor.checks.trial import Step, Trial
from pepe.supervisor.installing.manifest import Manifest
from pepe.supervisor.plugins.source import ENTRY

_ARCHIVES = (".tar.gz", ".tgz")


async def check_plugin(
    report: Report, path: Path, cases: Cases, allowed: Allowed, *, full_hang: bool = False, run_harness: bool = False
) -> None:
    """Raises UsageError for a fault of the command or the cases. The plugin's own go in the report."""
    path = await asyncio.to_thread(_located, path, allowed)
    async with scratch(full_hang=full_hang) as made:
        obstacle = (await made.services.plugins.pool.launcher()).obstacle
        if obstacle and not allowed.unconfined:
            raise UsageError(f"A plugin cannot be confined here: {obstacle}. To run it anyway, add --allow-unconfined.")
        try:
            installed = await made.install(str(path), allowed)
        except PepeError as error:
            report.add(_unloadable(path, error))
            return
        name, offers = installed.listing.name, installed.listing.offers
        steps = _steps(name, offers, cases)
        if not run_harness and any(case.call == HARNESS.name for case in cases.cases):
            raise UsageError(
                "The cases file calls the harness, which runs unconfined, with your rights. "
                "To run those cases, add --run-harness."
            )
        _furnish(made, name, cases)
        line = Line(made.services, made.tap, name, index_timeout_ms=cases.timeout_ms or INDEX_TIMEOUT_MS)
        trial = Trial(line, report, name, made.network, partial(_prepare, made, cases))
        trial.add("load", *_loaded(offers))
        for what, why in _withheld(installed.proposal.manifest, allowed, obstacle).items():
            trial.add(what, Status.SKIPPED, why)
        for target in samples.targets(offers):
            if all(step.case.call != target for step in steps) and kind_of(target) == "channel":
                trial.add(f"calls {target}", Status.SKIPPED, "only a case can say what its platform sends: see --cases")
        if offers.slot == HARNESS.name and not run_harness:
            why = "a harness runs unconfined, with your rights, so it was only loaded. To call it, add --run-harness."
            trial.add(f"calls {HARNESS.name}", Status.SKIPPED, why)
            steps = [step for step in steps if step.case.call != HARNESS.name]
        elif offers.slot:
            made.configure(slots={offers.slot: name})
        in_workers = any(step.case.call != HARNESS.name for step in steps)
        if in_workers and not await trial.start(offers.slot):
            trial.add("calls", Status.SKIPPED, "no worker started")
        elif steps:
            await trial.run(steps)


def _located(given: Path, allowed: Allowed) -> Path:
    """Absolute, so that it cannot be taken for a URL or the name of a bundled plugin."""
    path = given.expanduser().absolute()
    if not path.exists():
        raise UsageError(f"There is no file or folder {given}.")
    if not ((path / ENTRY).is_file() if path.is_dir() else path.name.endswith((".py", *_ARCHIVES))):
        raise UsageError(f"{given} is not a plugin. Give a .py file, a folder that holds {ENTRY}, or a .tar.gz.")
    for folder in allowed.read_paths:
        if not folder.expanduser().exists():
            raise UsageError(f"--read-path names {folder}, which does not exist.")
    return path


def _unloadable(path: Path, error: PepeError) -> Check:
    name = (path.parent if path.name == ENTRY else path).resolve().name.partition(".")[0]
    if isinstance(cause := error.__cause__, PluginFailure):
        return Check(name, "load", Status.FAILED, described(cause), traceback=cause.traceback)
    return Check(name, "load", Status.FAILED, str(error))


def _loaded(offers: Description) -> tuple[Status, str]:
    if offers.problems:
        return Status.FAILED, "; ".join(offers.problems)
    return Status.PASSED, f"it offers {', '.join(samples.targets(offers))}"


def _withheld(manifest: Manifest, allowed: Allowed, obstacle: str | None) -> dict[str, str]:
    withheld = {}
    if manifest.asks.sockets and not allowed.sockets:
        withheld["grant sockets"] = "not given, so calls that need it fail. --allow-sockets opens the real network."
    if manifest.wishes.read_paths and not allowed.read_paths:
        withheld["grant read_paths"] = "not given, so calls that need it fail. Name each folder with --read-path."
    if obstacle:
        withheld["confinement"] = f"it runs with your rights, and can go around the stubs: {obstacle}"
    return withheld


def _steps(plugin: str, offers: Description, cases: Cases) -> list[Step]:
    """A sample for each target that no case expects an answer from, then the cases in their order."""
    targets, own = samples.targets(offers), []
    for at, case in enumerate(cases.cases):
        # A tool that is turned off is the plugin's failure, which `load` reports.
        if any(problem.startswith(f"the tool {case.call.removeprefix('tool:')} is off") for problem in offers.problems):
            continue
        try:
            if case.call not in targets:
                near = suggest(case.call, targets) or f" It offers {', '.join(targets)}."
                raise UsageError(f"{plugin} does not offer {case.call!r}.{near}")
            arguments = samples.sample(case.call, offers) if case.arguments is None else case.arguments
            check_arguments(case.call, arguments)
        except UsageError as error:
            raise UsageError(f"In the cases file, cases[{at}]: {error}") from error
        own.append(
            Step(f"case {at + 1} {one_line(case.name or case.call)}", case.model_copy(update={"arguments": arguments}))
        )
    covered = {case.call for case in cases.cases if case.raises is None}
    made_up = [
        Step(f"sample {target}", Case(call=target, arguments=samples.sample(target, offers)), made_up=True)
        for target in targets
        if target not in covered and kind_of(target) != "channel"
    ]
    if offers.channel:
        unsigned = Case(call="channel:verify", arguments={"body": "{}"}, returns=False)
        made_up.append(Step("unsigned channel:verify", unsigned, made_up=True))
    return [*made_up, *own]


def _furnish(made: Scratch, plugin: str, cases: Cases) -> None:
    try:
        made.give(plugin, cases)
    except UsageError as error:
        raise UsageError(f"In the cases file, secrets: {error}") from error
    if cases.timeout_ms:
        made.configure(plugins={plugin: {"grants": {"timeout_ms": cases.timeout_ms}}})
    for file, text in (samples.MEMORY_FILES if cases.memory_files is None else cases.memory_files).items():
        made.remember(file, text)
    made.network.stubs = cases.http


def _prepare(made: Scratch, cases: Cases, case: Case) -> None:
    made.network.stubs = [*case.http, *cases.http]
    replies = case.model_replies or cases.model_replies
    made.script.play(replies, replies[-1] if replies else None)
