"""API tokens, and when the server may do without one."""
