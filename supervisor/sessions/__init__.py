"""Conversations that last longer than a turn."""
