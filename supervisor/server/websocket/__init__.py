"""The WebSocket: agents as Phoenix channels."""
