"""What a change to a store was: the worker's own sync, a local edit, a bypass, or unverified.

A **mount** is one store's folder during one work item. The worker itself writes to that folder
when it downloads, pulls and tears down, and those writes make the same file events as a shell's.
So sidewatch never judges an event. It looks at what is on disk, and judges that.

A mount has up to two **observers**. The *folder observer* is the daemon, which reads the folder
when an event or a scan points at a path. The *hook observer* is the code in the worker, which
compares the folder with what the server gave before each tool result. Either may be absent: a
worker may have no hook, and the daemon may be unable to see the folder. Both produce the same
thing, an **observation**: this path now holds that content, and these facts came with it.

There is one **judge**, a pure function from an observation and the evidence at hand to a ruling.
`judge.py` is all of it. `settle.py` says when a path has been still for long enough to be looked
at. Time decides only that, and never what the ruling is while a hook is following the mount.

Both observers may report the same change, in either order, and again after a restart. The
**ledger** makes that one record. A change is known by its mount, its path, the hash that it left,
and the number of times that its observer has seen that hash come there. So a second report finds
the first one's id without any matching.

Changes then wait a moment in a **batch**, where a delete and a create become one rename. The
**audit** follows the changes to a writable store to the server, and names those that never get
there. `mount.py` joins these parts.

Nothing in this package does I/O or reads a clock. A test can hand a `Mount` any order of events,
looks and hook messages, with the times that it likes.
"""
