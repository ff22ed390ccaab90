"""The builtin `pii_redact` hook: personal data is swapped for tokens on its way to a model."""
