"""Which token stands for which value."""


class Vault:
    """That of one session."""
