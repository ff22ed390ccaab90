"""Flows: proven tool calls, replayed without a model."""
