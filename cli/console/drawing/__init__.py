"""How the console draws a conversation: from events and entries to styled lines. Nothing here does I/O."""
