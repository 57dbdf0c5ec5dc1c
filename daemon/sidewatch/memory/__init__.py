"""Watching the memory stores.

Deciding, with no I/O: entries, limits, manifest, trails, ledger, judge, guard, audit, hearsay,
wording.
Seeing: folder, inotify, fanotify, processes, events, hook_listener.
Joining the two, on one thread: mount, roots, claims, monitor.
"""
