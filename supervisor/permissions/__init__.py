"""The gate that every tool call passes, and taint."""
