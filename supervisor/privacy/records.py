"""Masking what is kept of a run: its trace, and what its observers are sent."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

from pepe.protocol.events import Event
from pepe.protocol.messages import Message
from pepe.supervisor.privacy.boundary import Boundary
from pepe.supervisor.privacy.errors import RedactionFailed
from pepe.supervisor.privacy.texts import Kind

# A field that is not named here is masked, so a new event is safe from the start.
_NAMES = """
    agent by chosen_model from_ id model name plugin run_id slot stage stop target to triage_model verdict
"""
_UNMASKED = frozenset(_NAMES.split())
_KINDS = {"prompt": Kind.OUTSIDE, "output": Kind.OUTSIDE, "diff": Kind.OUTSIDE, "arguments": Kind.ARGUMENTS}
_WITHHELD = "[withheld: it could not be masked]"


def meet(boundary: Boundary, history: Sequence[Message]) -> None:
    """Before anything newer, so that a history has the same tokens whenever it is supplied. This blocks."""
    with suppress(RedactionFailed):  # the model call meets the same failure, and reports it
        boundary.masked(history)


def masked_event(boundary: Boundary, event: Event) -> Event:
    """This blocks."""
    texts = {name: value for name, value in vars(event).items() if isinstance(value, str) and name not in _UNMASKED}
    try:
        masked = boundary.redactor.mask([(_KINDS.get(name, Kind.OURS), text) for name, text in texts.items()])
    except RedactionFailed:
        masked = [_WITHHELD] * len(texts)
    return dataclasses.replace(event, **dict(zip(texts, masked, strict=True)))
