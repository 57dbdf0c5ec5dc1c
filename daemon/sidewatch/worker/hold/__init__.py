"""Hold: save a note with a mark in place of each secret that it adds.

`secrets` decides what may be saved, and does no I/O. `guard` applies that to uploads and to files.
"""
