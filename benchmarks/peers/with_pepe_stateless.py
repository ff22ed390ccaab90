"""Pepe as for an API request without a session: like the peers, it is handed the history and does not keep it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import work
from with_pepe import running, streamed

from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn


@asynccontextmanager
async def contestant(url: str, history: work.History) -> AsyncIterator[work.Turn]:
    async with running(url) as services:
        run = partial(run_turn, services)
        yield lambda prompt: streamed(run, TurnRequest(prompt, history=history, foreign_history=True))


if __name__ == "__main__":
    work.main(contestant)
