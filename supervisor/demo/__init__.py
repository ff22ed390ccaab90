"""A tour of the runtime that needs no model."""
