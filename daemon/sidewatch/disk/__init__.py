"""A store's folder on disk: its layout, how to read and watch it, and what it should hold.

The hook in the worker and the daemon both use this package, so they name, read and hash a file
in the same way. It imports nothing else of sidewatch.
"""
