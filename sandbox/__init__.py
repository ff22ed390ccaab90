"""Where a command runs, and how a process is confined."""
