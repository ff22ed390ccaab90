"""Proving that a plugin keeps its contract, and that its failures end in the builtin."""
