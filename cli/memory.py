"""`pepe memory`"""

import typer

from pepe.cli import terminal
from pepe.cli.options import ForAgent, ForProject
from pepe.cli.running import supervised
from pepe.protocol.errors import PepeError
from pepe.protocol.events import ignore
from pepe.protocol.failures import PluginFailure
from pepe.protocol.slots import MEMORY
from pepe.supervisor.slots import memory
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.request import TurnRequest

app = typer.Typer(no_args_is_help=True, help="Look after an agent's memory.")


@app.command()
def index(agent: ForAgent = None, project: ForProject = None) -> None:
    """Have the memory slot's occupant rebuild its index of an agent's memory files."""

    async def work(services: Services) -> str:
        slots = await slots_for(services, TurnRequest("", agent, project), ignore)
        if (plugin := slots.choice(MEMORY).plugin) is None:
            return "The builtin memory search keeps no index, so there is nothing to do."
        listing = await services.catalog.listing(plugin, slots.caller.config)
        if not (listing.error or listing.offers.has_index):
            return f"{plugin} keeps no index."
        try:
            await memory.index(slots, plugin)
        except PluginFailure as failure:
            said = f"{plugin} could not index ({failure.reason}): {failure.detail}\n{failure.traceback}"
            raise PepeError(said.rstrip()) from failure
        return f"{plugin} indexed the memory of {slots.caller.agent.handle}."

    terminal.say(supervised(work))
