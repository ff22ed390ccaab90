"""The process that owns config, secrets, permissions and turn state."""
