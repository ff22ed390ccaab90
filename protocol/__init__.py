"""Contracts shared by the supervisor, workers and plugins. Nothing here does I/O."""
