"""Compaction without a model call: keep the newest messages and forget the rest."""

name = "tail_only_compaction"
slot = "compaction"

KEEP = 12
MARKER = {"role": "user", "content": "Older messages were removed by tail_only_compaction to save space."}


def compact(messages, model, agent, session_key):
    # Pepe puts the system prompt back, and mends a cut between a tool call and its result.
    conversation = [message for message in messages if message["role"] != "system"]
    return messages if len(conversation) <= KEEP else [MARKER, *conversation[-KEEP:]]
