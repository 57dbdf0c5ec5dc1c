"""What `sidewatch memory ...` does to stores on the server. Only connection.py imports the SDK.

`workspace` is the API, in the records of `records`. Most other modules are one command's work: they
make a plan, which `cli/memory/` shows, and then carry it out.
"""
