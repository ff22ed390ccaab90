"""Saving a home in one archive while it is in use, and putting one back."""
