"""Telling someone the result of work that nobody watched."""
