"""Kernel confinement of the calling process: rlimits, capabilities, Landlock and seccomp. None of it needs root."""
