"""Fetching from the web without reaching private addresses."""
