"""Messaging platforms. Each is one adapter, which knows its wire format and nothing of agents or sessions."""
