"""Both ends of a plugin worker: the launcher and pool, and the runtime inside."""
