"""Watching the memory stores, on one thread."""
