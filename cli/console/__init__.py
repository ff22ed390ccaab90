"""The console of `pepe chat`."""
