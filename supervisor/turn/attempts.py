"""Taking a turn's conversation to an answer, through the loop or a pinned harness. A goal may need several."""

import asyncio
import time

from pepe.protocol.messages import Message
from pepe.protocol.slots import BUILTIN, HARNESS
from pepe.supervisor.slots.exchanges import note, prompt_length
from pepe.supervisor.slots.occupancy import elapsed_ms
from pepe.supervisor.turn.loop import run_loop
from pepe.supervisor.turn.request import Stop, TurnTimeout
from pepe.supervisor.turn.state import Turn


class Attempts:
    """Each goes on from where the last one ended. `messages` is the whole conversation."""

    def __init__(self, turn: Turn, messages: list[Message]) -> None:
        self.turn = turn
        self.messages = messages
        self._prompt = messages[: prompt_length(messages)]
        self._context = list(messages)

    async def make(self) -> tuple[str, Stop]:
        slots = self.turn.slots
        choice, began = slots.choice(HARNESS), time.perf_counter()
        if choice.plugin and not self.turn.request.builtin_loop:
            return await self._by_harness(choice.plugin, choice.timeout_ms.value), Stop.ANSWERED
        try:
            async with asyncio.timeout(choice.timeout_ms.value / 1000):
                ending = await run_loop(self.turn, self.messages, self._context)
        except TimeoutError:
            stopped = f"The turn was stopped at its limit of {choice.timeout_ms.value} ms"
            raise TurnTimeout(f"{stopped}; `pepe slot timeout harness 2h` raises it.") from None
        key = (BUILTIN, HARNESS.name, slots.caller.agent.project.id)
        slots.services.plugins.health.answered(key, elapsed_ms(began))
        return ending

    async def tell(self, text: str) -> None:
        """Add a note from the runtime to the conversation. It passes the hooks, as it can quote anyone."""
        message = note(await self.turn.hooks.text("inbound", text))
        self.messages.append(message)
        self._context.append(message)
        self.turn.keep(message)

    async def _by_harness(self, plugin: str, timeout_ms: int) -> str:
        from pepe.supervisor.turn.harness import run_harness

        request = self.turn.request
        if request.before_acting:
            await request.before_acting(f"harness {plugin}")
        content, messages = await run_harness(self.turn, plugin, self.messages, timeout_ms)
        said = messages[prompt_length(messages) :]
        request.keeper.settle(said, plugin)
        self.messages = [*self._prompt, *said]
        return content
