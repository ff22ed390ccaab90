"""`pepe demo`"""

from pepe.cli import terminal
from pepe.cli.running import interruptible
from pepe.cli.watching import Watcher, duration
from pepe.supervisor.demo.tour import take_tour


def command() -> None:
    """Watch a plugin answer, crash and hang while the conversation goes on. Needs no model and no setup."""
    terminal.say("The model in this demo is a script, not an AI. The loop, workers, timeouts and sandbox are real,")
    terminal.say("and live in a temporary home that is deleted afterwards.\n")
    calls = interruptible(lambda: take_tour(Watcher(hidden=())))
    terminal.answer("")
    rows = ((call.step, call.failure or "-", call.by, duration(call.ms)) for call in calls)
    terminal.table(("step", "failure", "answered by", "took"), rows)
    terminal.say("\nNext: `pepe setup` connects a real model.")
