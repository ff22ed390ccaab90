"""Showing what a plugin asks for, and getting the operator's yes."""

import os
import signal
import sys
import termios
from contextlib import ExitStack
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.installing.grants import beyond, written
from pepe.supervisor.installing.proposal import Proposal
from pepe.supervisor.installing.wording import in_words

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Agree without being asked.")]
AcceptNewGrants = Annotated[
    bool, typer.Option("--accept-new-grants", help="Agree also where it gets more than the installed version has.")
]


def section(heading: str, lines: list[str], mark: str = "-") -> list[str]:
    return [heading, *(f"  {mark} {line}" for line in lines)] if lines else []


def described(proposal: Proposal) -> str:
    record, asks = proposal.record, proposal.manifest.asks
    commit = f" at {record.commit[:12]}" if record.commit else ""
    lines = [f"{proposal.name}, from {one_line(record.source, 500)}{commit}", f"sha256 {record.sha256}"]
    lines += section("It needs these packages:", list(proposal.manifest.dependencies))
    if proposal.inherits:
        whose = f"another source, {one_line(proposal.other_source, 500)}" if proposal.other_source else "before"
        lines += section(f"It would take over from a plugin of this name from {whose}:", list(proposal.inherits), "+")
        lines.append(
            f"To give it none of that, first run `pepe plugin remove {proposal.name}`, and clear what still names it."
        )
    if proposal.keeps_rights:
        lines.append(
            "This code has changed, and will have the grants and secrets that the plugin holds in any project."
        )
    lines += section("It keeps the right to:", in_words(proposal.kept))
    lines += section("It no longer asks to:", in_words(beyond(proposal.held, proposal.kept)))
    lines += section("It stays without the right to:", in_words(beyond(asks, proposal.grants_after(proposal.held))))
    lines += section("It asks to:" if proposal.first else "It now also asks to:", in_words(proposal.new), "+")
    return "\n".join(lines)


def consent(proposal: Proposal, *, yes: bool, accept_new_grants: bool, done: str = "installed") -> bool:
    terminal.say(described(proposal))
    if accept_new_grants or (yes and not proposal.widens):
        return True
    more = "more than the installed version has" if written(proposal.new) else "what a namesake has left"
    unasked = f"it would get {more}. To agree, add --accept-new-grants" if proposal.widens else "add --yes to agree"
    if yes:
        raise UsageError(f"{proposal.name} was not {done}, as --yes is not enough: {unasked}.")
    return confirm("Install it?", f"{proposal.name} was not {done}, as there is no terminal to ask on: {unasked}.")


def confirm(question: str, without_terminal: str) -> bool:
    """Only a typed yes counts. With nobody to ask, this raises UsageError."""
    if not (os.isatty(0) and os.isatty(2)):
        raise UsageError(without_terminal)
    # What was typed before the question appeared is no answer to it.
    termios.tcflush(0, termios.TCIFLUSH)
    with ExitStack() as restore:
        # The event loop's own handlers cannot break into a blocking read.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                restore.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        try:
            terminal.write(sys.stderr, f"{question} [y/N] ")
            return os.read(0, 4096).strip().lower() in (b"y", b"yes")
        except (KeyboardInterrupt, OSError):
            terminal.say("")
            return False
