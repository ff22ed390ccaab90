"""The tool that puts a choice to the user."""

from pepe.protocol.errors import ToolError
from pepe.supervisor.tools.tool import ToolContext


async def ask_user(ctx: ToolContext, question: str, choices: list[str]) -> str:
    """Ask the user to pick one of several choices, and wait for the answer.

    Args:
        choices: Two to six short choices.
    """
    if not 2 <= len(choices) <= 6:
        raise ToolError(f"Give two to six choices, not {len(choices)}.")
    if (person := ctx.request.chooser or ctx.person) is None:
        raise ToolError("Nobody can be asked here. Decide yourself, or put the question in your answer.")
    choice = await person.choose(question, choices)
    return "The user gave no answer." if choice is None else f"The user chose: {choice}"
