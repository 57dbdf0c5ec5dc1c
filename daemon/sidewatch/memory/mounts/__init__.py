"""Roots, the life cycle of a mount, and what is due next."""
