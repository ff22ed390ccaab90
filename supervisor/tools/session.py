"""The tools that act on the conversation itself."""

import asyncio
import os

from pepe.protocol.errors import ToolError
from pepe.protocol.events import FileSent
from pepe.protocol.limits import MIB
from pepe.supervisor.tools.files import READ_BYTES
from pepe.supervisor.tools.tool import ToolContext

SENT_BYTES = 20 * MIB


async def send_file(ctx: ToolContext, path: str, caption: str = "") -> str:
    """Hand a file to the user."""
    if ctx.relay.senders:
        raise ToolError("You are answering another agent, not the user. Put the file under shared/ and name it.")

    if hand_over := ctx.request.hand_over:
        sent, data = await asyncio.to_thread(_read, ctx, path, caption)
        await hand_over(os.path.basename(sent.path), data, caption)
        ctx.slots.caller.emit(sent)
        return "The file is on its way to the user."

    def found() -> FileSent:
        with ctx.reach.at(path) as (folder, relative), folder.open(relative, READ_BYTES) as file:
            return FileSent(str(folder.root / relative), os.fstat(file.fileno()).st_size, caption)

    ctx.slots.caller.emit(await asyncio.to_thread(found))
    return "The user was pointed to the file."


def _read(ctx: ToolContext, path: str, caption: str) -> tuple[FileSent, bytes]:
    with ctx.reach.at(path) as (folder, relative):
        data = folder.read(relative, SENT_BYTES)
        return FileSent(str(folder.root / relative), len(data), caption), data


async def end_session(ctx: ToolContext) -> str:
    """End this conversation once you have replied. The user's next message starts a new one."""
    ctx.session.ended = True
    return "The conversation ends after your reply."
