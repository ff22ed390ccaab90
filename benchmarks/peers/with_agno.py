"""Agno."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import work
from agno.agent import Agent
from agno.models.message import Message
from agno.models.openai import OpenAIChat
from agno.run.agent import RunContentEvent


@asynccontextmanager
async def contestant(url: str, history: work.History) -> AsyncIterator[work.Turn]:
    model = OpenAIChat(id="light", base_url=url, api_key="unused")
    agent = Agent(model=model, instructions=work.INSTRUCTIONS, tools=[work.add_in_process], telemetry=False)
    earlier = [Message(**message) for message in history]

    async def turn(prompt: str) -> str:
        events = agent.arun([*earlier, Message(role="user", content=prompt)], stream=True)
        return "".join([event.content or "" async for event in events if isinstance(event, RunContentEvent)])

    yield turn


if __name__ == "__main__":
    work.main(contestant)
