"""The tools that act on the conversation itself."""

import asyncio
import os

from pepe.protocol.errors import ToolError
from pepe.protocol.events import FileSent
from pepe.supervisor.tools.files import READ_BYTES
from pepe.supervisor.tools.tool import ToolContext


async def send_file(ctx: ToolContext, path: str, caption: str = "") -> str:
    """Hand a file to the user."""
    if ctx.relay.senders:
        raise ToolError("You are answering another agent, not the user. Put the file under shared/ and name it.")

    def found() -> FileSent:
        with ctx.reach.at(path) as (folder, relative), folder.open(relative, READ_BYTES) as file:
            return FileSent(str(folder.root / relative), os.fstat(file.fileno()).st_size, caption)

    ctx.slots.caller.emit(await asyncio.to_thread(found))
    return "The user was pointed to the file."


async def end_session(ctx: ToolContext) -> str:
    """End this conversation once you have replied. The user's next message starts a new one."""
    ctx.session.ended = True
    return "The conversation ends after your reply."
