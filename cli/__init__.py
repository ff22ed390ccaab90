"""The `pepe` command: one file per noun."""
