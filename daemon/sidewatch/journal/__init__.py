"""What sidewatch keeps on disk: two SQLite databases, each written by one thread of the daemon.

`spans` is spans.db, with spans, runs and links. `memory` is memory.db, with mounts, changes and
copies of files. `database` opens and migrates either, by the scripts in `formats/`. Commands read
both through `archive`, which answers the questions in `queries`, and `purge` changes them through
`erasure`.
"""
