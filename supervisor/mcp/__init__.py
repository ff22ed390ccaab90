"""MCP servers, reached through a worker that speaks to them with the official SDK."""
