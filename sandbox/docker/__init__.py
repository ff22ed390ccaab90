"""The Docker backend: warm containers, each with a resident runner."""
