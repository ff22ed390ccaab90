"""The tools with which an agent looks after agents and the installation."""
