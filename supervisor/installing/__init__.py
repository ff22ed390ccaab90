"""Bringing a plugin into the home: its source, its manifest, its dependencies and the operator's consent."""
