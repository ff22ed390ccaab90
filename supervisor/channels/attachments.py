"""What a sender attached: saved in the agent's workspace, and shown to the model where it can take it."""

import asyncio
import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pepe.protocol.encoding import decode, sniff
from pepe.protocol.errors import PepeError
from pepe.protocol.limits import MIB
from pepe.protocol.text import one_line, untrusted
from pepe.supervisor.context.attachments import MESSAGE_BYTES, image_type
from pepe.supervisor.context.inert import inert
from pepe.supervisor.platforms.adapter import Adapter
from pepe.supervisor.platforms.errors import TryAgain
from pepe.supervisor.platforms.messages import Attachment
from pepe.supervisor.tools import received

SOURCE = "attachment"
MOST_FILES = 10
FILE_BYTES = 20 * MIB
IMAGE_BYTES = 5 * MIB
SHOWN_BYTES = 30_000
_SECONDS = 60


@dataclass
class Attached:
    notes: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    image_bytes: int = 0


async def fetch(adapter: Adapter, workspace: Path, attachments: Sequence[Attachment]) -> Attached:
    """One that cannot be had becomes a note, so the agent can tell the sender."""
    attached, deadline = Attached(), asyncio.get_running_loop().time() + _SECONDS
    for attachment in attachments[:MOST_FILES]:
        try:
            async with asyncio.timeout_at(deadline):
                data = await _download(adapter, attachment)
            await asyncio.to_thread(_take, attached, workspace, attachment.name, data)
        except (PepeError, TimeoutError) as error:
            cause = adapter.link.services.secrets.mask(str(error)) or "It took too long."
            name = one_line(attachment.name or attachment.media_type, 80)
            attached.notes.append(inert(f"[An attachment, {name!r}, could not be read. {cause}]"))
    if (more := len(attachments) - MOST_FILES) > 0:
        attached.notes.append(f"[{more} more attachments were left out: a message can have {MOST_FILES}.]")
    return attached


async def _download(adapter: Adapter, attachment: Attachment) -> bytes:
    if (attachment.size or 0) > FILE_BYTES:
        raise PepeError(f"It is larger than the limit of {FILE_BYTES // MIB} MiB.")
    try:
        return await adapter.download(attachment, FILE_BYTES)
    except TryAgain as error:
        await asyncio.sleep(error.after or 0)
        return await adapter.download(attachment, FILE_BYTES)


def _take(attached: Attached, workspace: Path, name: str, data: bytes) -> None:
    """By what the bytes are, whatever the sender calls them."""
    image = image_type(data)
    path = received.save(workspace, name or (f"image.{image.partition('/')[2]}" if image else ""), data)
    note = f"[Attached, and saved as workspace/{path} ({len(data):,} bytes)."
    if image and len(data) <= IMAGE_BYTES and attached.image_bytes + len(data) <= MESSAGE_BYTES:
        attached.images.append(f"data:{image};base64,{base64.b64encode(data).decode()}")
        attached.image_bytes += len(data)
        attached.notes.append(f"{note} It is image {len(attached.images)} of this message.]")
    elif not image and len(data) <= SHOWN_BYTES and sniff(data):
        text = decode(data).replace("\r\n", "\n")
        attached.notes.append(f"{note}]\n{untrusted(SOURCE, text)}")
    else:
        attached.notes.append(f"{note} Its content is not shown here.]")
