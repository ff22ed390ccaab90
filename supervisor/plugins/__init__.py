"""Installed plugins: finding them, calling them, and keeping their health."""
