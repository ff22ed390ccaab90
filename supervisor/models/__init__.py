"""The one path to a model: Chat Completions, provider quirks and failover."""
