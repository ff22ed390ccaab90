"""Signs, in a reply that came without an error, that something is wrong."""

import re
from collections.abc import Iterator, Sequence

from pepe.protocol.tools import ToolSpec
from pepe.supervisor.models.answer import Answer
from pepe.supervisor.models.faults import Fault, Kind
from pepe.supervisor.models.reply import Reply

_CALL_IN_TEXT = re.compile(
    r"<tool_call>|\[TOOL_CALLS\]|<function=|<\|python_tag\|>|<\|tool_calls?_(section_)?begin\|>"
    r'|\A\s*(```(json)?\s*)?(\[\s*)?\{\s*"name"\s*:\s*"[\w-]+"\s*,\s*"(arguments|parameters)"'
)
_MISSING_TOKENS = 2000


def emptiness(answer: Answer) -> Fault:
    """Why a reply has neither text nor calls."""
    if answer.truncated:
        return Fault(Kind.REFUSED, "the output limit was used up before any answer", "Raise its max_tokens.")
    if answer.finish_reason.startswith("content_filter"):
        return Fault(Kind.REFUSED, "the provider's content filter withheld the answer")
    return Fault(Kind.MISTAKE, "the reply was empty", hint="Your last reply was empty. Answer now, or call a tool.")


def doubts(reply: Reply, tools: Sequence[ToolSpec], estimated_input: int) -> Iterator[str]:
    """Warnings for the operator."""
    name, read = reply.connection.name, reply.input_tokens
    if read and estimated_input - read > max(read, _MISSING_TOKENS):
        yield (
            f"The model connection {name} read less than half of the prompt, so its server may be dropping the start. "
            "Give the server a larger context (for Ollama, OLLAMA_CONTEXT_LENGTH), or lower context_window."
        )
    if tools and not reply.calls and _CALL_IN_TEXT.search(reply.text) and any(t.name in reply.text for t in tools):
        yield (
            f"The model connection {name} wrote a tool call as text, which is never run. "
            "Check that its server has the tool-call parser for this model."
        )
