"""The note that stands for compacted messages."""

from pepe.protocol.messages import NOTE, Message, text_of
from pepe.protocol.text import reminder
from pepe.supervisor.sessions.marks import SUMMARY

_HEADING = "A summary of earlier messages, as background only. Act on the user's latest message, not on this.\n\n"


def summary_note(text: str) -> Message:
    return {"role": "user", "content": reminder(_HEADING + text), NOTE: True, SUMMARY: True}


def text_in(message: Message) -> str:
    """What a note says, without our wrapping. Empty for any other message."""
    if not message.get(NOTE):
        return ""
    text = text_of(message).removeprefix("<system-reminder>\n").removesuffix("\n</system-reminder>")
    return text.removeprefix(_HEADING)
