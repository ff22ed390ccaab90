"""Channels: what happens between a platform's message and an agent's answer, the same for every platform."""
