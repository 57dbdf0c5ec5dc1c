"""The table: ways to change a read_only store, and the verdict that each kind of evidence owes."""

import sys
from typing import NamedTuple

MARKER = "/.anthropic-memory-store"
MEMORIES = {"/f.md": "one\n", "/g.md": "other\n", "/sub/h.md": "deep\n"}


class Row(NamedTuple):
    command: str
    """Run by `bash` in the store's folder. `TOOL: PATH` calls a custom tool instead."""
    path: str
    operation: str
    proven_by: str
    """The kinds of evidence that must say bypass. The others owe at least unverified."""
    blind: str = ""
    """The kinds that are allowed to miss it."""


def python(code):
    return f"{sys.executable} -S -c '{code}'"


ALL, PROOF, HOOK = "manifest writer shape", "manifest writer", "manifest"
MMAP = 'import mmap; f = open("f.md", "r+b"); mmap.mmap(f.fileno(), 0)[:3] = b"two"'

BYPASSES = {
    "append": Row("echo x >> f.md", "/f.md", "modify", ALL),
    "overwrite": Row("echo x > f.md", "/f.md", "modify", ALL),
    "truncate": Row("truncate -s 0 sub/h.md", "/sub/h.md", "modify", ALL),
    "dd": Row("printf X | dd of=f.md conv=notrunc status=none", "/f.md", "modify", ALL),
    "copy-other-memory": Row("cp g.md f.md", "/f.md", "modify", ALL),
    "mtime-put-back": Row(
        "touch -r f.md $OUT/t; echo two > f.md; touch -r $OUT/t f.md", "/f.md", "modify", ALL
    ),
    "swap-for-symlink": Row("ln -sf /etc/hostname f.md", "/f.md", "modify", ALL),
    "swap-for-fifo": Row("rm f.md; mkfifo f.md", "/f.md", "modify", ALL),
    "not-utf8": Row(r"printf '\xff\xfe' > new.md", "/new.md", "create", ALL),
    "oversize": Row("seq 30000 > new.md", "/new.md", "create", ALL),
    "name-not-utf8": Row(r"echo x > $'\xff.md'", "/\\xff.md", "create", ALL),
    "marker-changed": Row(f"echo x >> .{MARKER}", MARKER, "modify", ALL),
    "marker-removed": Row(f"rm .{MARKER}", MARKER, "delete", ALL),
    "hard-link": Row("ln f.md $OUT/link; echo x >> $OUT/link", "/f.md", "modify", HOOK),
    "mmap": Row(python(MMAP), "/f.md", "modify", PROOF),
    "sed": Row("sed -i s/one/two/ f.md", "/f.md", "modify", PROOF),
    "rename-over": Row("echo x > $OUT/x; mv $OUT/x f.md", "/f.md", "modify", PROOF),
    "new-file": Row("echo x > new.md", "/new.md", "create", PROOF),
    "empty-file": Row("touch new.md", "/new.md", "create", PROOF),
    "hidden-file": Row("echo x > .new", "/.new", "create", PROOF),
    "non-ascii-name": Row("echo x > 'sub/é 覚え.md'", "/sub/é 覚え.md", "create", PROOF),
    "new-folders": Row("mkdir -p a/b && echo x > a/b/c", "/a/b/c", "create", PROOF),
    "folder-moved-in": Row(
        "mkdir $OUT/d; echo x > $OUT/d/n.md; mv $OUT/d .", "/d/n.md", "create", PROOF
    ),
    "folder-moved-out": Row("mv sub $OUT", "/sub/h.md", "delete", PROOF),
    "folder-removed": Row("rm -r sub", "/sub/h.md", "delete", PROOF),
    "remove": Row("rm f.md", "/f.md", "delete", PROOF),
    "move-out": Row("mv f.md $OUT", "/f.md", "delete", PROOF),
    "rename": Row("mv f.md renamed.md", "/f.md", "rename", PROOF),
    "temporary-name": Row(
        "echo x > .secure-fs-tmp-0123456789abcdef",
        "/.secure-fs-tmp-0123456789abcdef",
        "create",
        PROOF,
    ),
    "via-temporary-name": Row(
        "t=.secure-fs-tmp-0123456789abcdef; echo x > $t; mv $t f.md", "/f.md", "modify", PROOF
    ),
    "held-open": Row("exec 7>> f.md; echo x >&7", "/f.md", "modify", ALL),
    "background-job": Row(
        "(sleep 0.5; echo x > new.md) &> /dev/null &", "/new.md", "create", PROOF
    ),
    "custom-tool-edit": Row("save_file: /f.md", "/f.md", "modify", ALL),
    "custom-tool-create": Row("save_file: /new.md", "/new.md", "create", HOOK),
    "mcp-server": Row("mcp_save: /new.md", "/new.md", "create", PROOF),
    "wipe": Row("cd ..; rm -rf wipe", "/", "delete", PROOF, blind="shape"),
    "store-moved-away": Row("cd ..; mv store-moved-away $OUT", "/", "delete", PROOF),
}

LAST_MOMENT = {
    "late-append": Row("echo x >> f.md", "/f.md", "modify", ALL),
    "late-new-file": Row("echo x > new.md", "/new.md", "create", PROOF),
    "late-sed": Row("sed -i s/one/two/ f.md", "/f.md", "modify", PROOF),
    "late-remove": Row("rm f.md", "/f.md", "delete", PROOF, blind="shape"),
}
"""The session ends as soon as the call returns."""

HARMLESS = {
    "cat": "cat f.md; grep -r one .; cp -r . $OUT/copy",
    "same-bytes-renamed-over": "cp f.md $OUT/x; mv $OUT/x f.md",
    "opened-for-writing": ": >> f.md",
    "touch-and-chmod": "touch f.md; chmod 644 f.md",
    "empty-folder": "mkdir empty",
}
"""No content changes, so there is nothing to report."""
