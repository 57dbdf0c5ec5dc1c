"""Undo: put a read_only store back to what the server gave, and keep what that takes away."""
