"""The OpenAI Agents SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import work
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI


@asynccontextmanager
async def contestant(url: str, history: work.History) -> AsyncIterator[work.Turn]:
    set_tracing_disabled(True)
    async with AsyncOpenAI(base_url=url, api_key="unused") as client:
        model, tools = OpenAIChatCompletionsModel("light", client), [function_tool(work.add_in_process)]
        agent = Agent(name="assistant", instructions=work.INSTRUCTIONS, model=model, tools=tools)

        async def turn(prompt: str) -> str:
            events = Runner.run_streamed(agent, [*history, {"role": "user", "content": prompt}]).stream_events()
            raw = [event.data async for event in events if event.type == "raw_response_event"]
            return "".join(data.delta for data in raw if data.type == "response.output_text.delta")

        yield turn


if __name__ == "__main__":
    work.main(contestant)
