"""Sessions from database version 1, which kept the summary and the count of hooked messages in their state."""

import hashlib

from pepe.protocol.messages import NOTE, identity
from pepe.supervisor.sessions.journal import Journal
from pepe.supervisor.sessions.summaries import summary_note


def upgrade(journal: Journal) -> None:
    """Both become a compaction entry, which holds for its own branch alone."""
    stored, messages = journal.record.state, journal.messages
    if "summary" not in stored:
        return
    for item in stored["vault"].get("cleaned", ()):
        journal.state.vault.vouch(tuple(item["hooks"]), messages[: item["messages"]])
    summary = stored["summary"]
    covered = [at for at, message in enumerate(messages) if not message.get(NOTE)][: summary["covered"]]
    digest = hashlib.sha256("\n".join(identity(messages[at]) for at in covered).encode()).hexdigest()
    if covered and digest == summary["digest"]:
        messages = [summary_note(summary["text"]), *messages[covered[-1] + 1 :]]
    journal.replace(messages, "builtin")
    journal.save_state(anyway=True)
