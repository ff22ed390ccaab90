"""What stands in a watch's way, said when it is added and by the doctor."""

from collections.abc import Iterator

from pepe.protocol.errors import UsageError
from pepe.protocol.slots import HARNESS, MODEL_SELECT
from pepe.supervisor.config.presence import SERVER
from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.delivery import targets
from pepe.supervisor.schedule import watches
from pepe.supervisor.schedule.watch_checks import probe_refusal
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.watches import Status, Watch

NO_SERVER = "No `pepe serve` is running, so no watch is checked until one is."
_MOST_FINDINGS = 20


def warnings(services: Services, agent: Agent, watch: Watch) -> Iterator[str]:
    """They quote nothing that a check has found, which is outside text."""
    terms, state, see = watch.terms, watch.state, f"See `pepe watch show {watch.id}`."
    if cause := targets.obstacle(services, agent, terms.deliver, by_chat=terms.by_chat):
        yield f"{cause} The message is kept until it can be."
    elif state.deliver_at is not None and state.delivery_error:
        yield f"Its message has not been delivered, and is kept. {see}"
    if state.status is not Status.PENDING:
        return
    if (terms.check_prompt or terms.compose_prompt) and not _can_answer(services.file.current(), agent, watch):
        loss = "no check can be made" if terms.check_prompt else "the plain message will be sent"
        yield f"{agent.handle} has no model connection, so {loss}. Run `pepe setup`."
    if refusal := probe_refusal(agent, terms):
        yield refusal
    elif state.troubles:
        yield f"Its last check could not be made ({state.troubles} in a row). {see}"


def findings(services: Services) -> list[str]:
    """For the doctor, about the watches that have a check or a delivery ahead. It blocks."""
    live = [(agent, watch) for agent, watch in watches.listed(services, Scope()) if watch.state.next_at is not None]
    found = [NO_SERVER] if live and not services.presence.is_here(SERVER) else []
    about = [f"{watch.id}: {text}" for agent, watch in live for text in warnings(services, agent, watch)]
    if (more := len(about) - _MOST_FINDINGS) > 0:
        about[_MOST_FINDINGS:] = [f"and {more:,} more of the kind"]
    return found + about


def _can_answer(config: Config, agent: Agent, watch: Watch) -> bool:
    # A harness may need no connection, but it is passed over for a composed message.
    slots = (MODEL_SELECT, HARNESS) if watch.terms.check_prompt else (MODEL_SELECT,)
    try:
        return any(choose(config, Scope.of(agent), slot).plugin for slot in slots) or bool(config.chain(agent))
    except UsageError:
        return False
