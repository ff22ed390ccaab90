"""Pydantic AI."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import work
from pydantic_ai import Agent
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


@asynccontextmanager
async def contestant(url: str, history: work.History) -> AsyncIterator[work.Turn]:
    model = OpenAIChatModel("light", provider=OpenAIProvider(base_url=url, api_key="unused"))
    agent = Agent(model, instructions=work.INSTRUCTIONS, tools=[work.add_in_process])
    earlier = [
        ModelRequest([UserPromptPart(said["content"])])
        if said["role"] == "user"
        else ModelResponse([TextPart(said["content"])])
        for said in history
    ]

    async def turn(prompt: str) -> str:
        async with agent.run_stream(prompt, message_history=earlier) as result:
            return "".join([text async for text in result.stream_text(delta=True, debounce_by=None)])

    yield turn


if __name__ == "__main__":
    work.main(contestant)
