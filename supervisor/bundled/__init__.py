"""Plugins that ship with Pepe and install by name. They run in workers like any other."""
