"""Hold: keep from the server what the write rules forbid, a new secret among it.

`worker/rules/` decides what may be saved. `guard` applies that to uploads, deletes and files,
`files` does the writing, and `reports` has the words for the agent and the daemon.
"""
