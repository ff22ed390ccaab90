"""The builtin tools, and how any tool call becomes a result."""
