"""Keeping a long-lived home from filling its disk, and stopping work that a full one could not record."""
