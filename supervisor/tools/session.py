"""The tool that closes a conversation."""

from pepe.supervisor.tools.tool import ToolContext


async def end_session(ctx: ToolContext) -> str:
    """End this conversation once you have replied. The user's next message starts a new one."""
    ctx.session.ended = True
    return "The conversation ends after your reply."
