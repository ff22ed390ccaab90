"""Graphs: named workflows whose state outlasts model calls and crashes."""
