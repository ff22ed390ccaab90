"""Tasks given to read-only workers that share nothing."""
