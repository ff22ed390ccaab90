"""The seven slots: who occupies each, the builtins, and fallback."""
