"""`pepe goal`"""

from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.asking import TerminalPerson
from pepe.cli.options import Allow, ForAgent, ForProject, Network, NoContextFiles, Trust, current_folder, names
from pepe.cli.running import supervised_here
from pepe.cli.watching import Watcher
from pepe.protocol.errors import PepeError
from pepe.protocol.events import Event, Judged, RunStarted
from pepe.supervisor.sessions.goal import DEFAULT_ATTEMPTS, MOST_ATTEMPTS, GoalStatus
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.request import TurnRequest


def command(
    objective: Annotated[str, typer.Argument(metavar="OBJECTIVE", help="What the agent is to achieve.")],
    criteria: Annotated[
        str, typer.Option("--criteria", metavar="TEXT", help="What the answer must show.", show_default=False)
    ] = "",
    max_attempts: Annotated[
        int, typer.Option(metavar="N", help=f"How often to try, up to {MOST_ATTEMPTS}.")
    ] = DEFAULT_ATTEMPTS,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model connection that judges, if not the agent's own.")
    ] = None,
    agent: ForAgent = None,
    project: ForProject = None,
    allow: Allow = None,
    network: Network = False,
    trust: Trust = None,
    no_context_files: NoContextFiles = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Pursue an objective until a separate judge accepts the answer, or the attempts run out."""
    from pepe.supervisor.goals.pursuit import BLOCKED_NOTE, run_goal
    from pepe.supervisor.goals.record import new_goal

    goal, folder = new_goal(objective, criteria, max_attempts, judge=judge), current_folder()

    async def work(services: Services) -> None:
        request = TurnRequest(
            "",
            agent,
            project,
            folder=folder,
            context_files=not no_context_files,
            network=network,
            allow=names(",".join(allow or ())),
            person=TerminalPerson.find(),
            source="goal",
        )
        # Only the last attempt's answer is the command's.
        watcher = Watcher(as_json, hidden=("slot_answered", "assistant_delta", "assistant"))

        def follow(event: Event) -> None:
            watcher(event)
            if not as_json and (attempt := _starting(event)):
                terminal.say(f"attempt {attempt} of {goal.max_attempts}")

        result, ended = await run_goal(services, request, goal, follow)
        complete = ended.status is GoalStatus.COMPLETE
        if not as_json:
            terminal.answer(result.content if complete else result.content.removesuffix(BLOCKED_NOTE).rstrip())
        if not complete:
            raise PepeError(f"The goal is blocked: the judge accepted no attempt. See `pepe traces {result.run_id}`.")

    supervised_here(work, trust, project)


def _starting(event: Event) -> int | None:
    if isinstance(event, Judged) and event.status == GoalStatus.ACTIVE:
        return event.attempt + 1
    return 1 if isinstance(event, RunStarted) else None
