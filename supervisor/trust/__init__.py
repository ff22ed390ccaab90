"""A working folder's own .pepe/: whether it is trusted, and what it may then bring."""
