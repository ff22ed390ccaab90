"""LangGraph, through LangChain's ready-made agent."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import work
from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk, convert_to_messages
from langchain_openai import ChatOpenAI


@asynccontextmanager
async def contestant(url: str, history: work.History) -> AsyncIterator[work.Turn]:
    model = ChatOpenAI(model="light", base_url=url, api_key="unused")
    agent = create_agent(model, [work.add_in_process], system_prompt=work.INSTRUCTIONS)
    earlier = convert_to_messages(history)

    async def turn(prompt: str) -> str:
        events = agent.astream({"messages": [*earlier, ("user", prompt)]}, stream_mode="messages")
        return "".join([chunk.content async for chunk, _ in events if isinstance(chunk, AIMessageChunk)])

    yield turn


if __name__ == "__main__":
    work.main(contestant)
