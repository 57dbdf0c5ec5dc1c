"""Check what the stores hold for secrets, planted instructions and users' own rules.

The `Checker` takes the records that mounts hand out, and returns findings. It changes nothing
itself. `examining.py` is the work on one file's text, and `conclusions.py` says what is new in it.
"""
