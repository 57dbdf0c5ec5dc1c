"""Make some folders read-only for this process and hide others, and then become the shell.

    python -I -S enter.py MECHANISM FOLDER... [--hide FOLDER...] -- PROGRAM ARGV...
    python -I -S enter.py ask SOCKET -- PROGRAM ARGV...

The second form gets the mechanism and the folders from `sidewatch wrap`, or else "none" or
"refuse". Each shell waits for this script, so it imports little, and nothing of sidewatch.
"""

import ctypes
import os
import stat
import struct
import sys

PREFIX = "SIDEWATCH_CONFINE"
SAVED = f"{PREFIX}_SAVED_"
STARTUP_VARIABLES = ("BASH_ENV", "PROMPT_COMMAND")
GO_SEAM = "BASH_FUNC_command%%"
"""The variable in which bash looks for a function `command`; see after_go_setup.bash."""
FAILURE = "sidewatch cannot confine this shell with "
HIDE = "--hide"
ASK_SECONDS = 60

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 1, 1 << 5, 1 << 12, 1 << 14
MS_UNBINDABLE, MS_SLAVE = 1 << 17, 1 << 19
PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS, PR_GET_NO_NEW_PRIVS = 24, 38, 39
CAP_SYS_ADMIN, CAPABILITY_VERSION = 21, 0x20080522
SIGPIPE, SIGXFSZ = 13, 25

LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
LANDLOCK_ABI = 3
"""The oldest Landlock that stops truncate(2). It came with Linux 6.2."""
READ_FILE, MOVE = 1 << 2, 1 << 13
FILE_WRITES = 1 << 1 | 1 << 14
"""Landlock's rights to write and to truncate a file."""
ALL_WRITES = FILE_WRITES | sum(1 << bit for bit in range(4, 14))
"""FILE_WRITES, and the rights to remove, make, link and rename."""

_libc = ctypes.CDLL(None, use_errno=True)


def bind(folders: list[str], hidden: list[str]) -> None:
    """Confine this process with mounts in a namespace of its own. This needs CAP_SYS_ADMIN."""
    _call("unshare", CLONE_NEWNS)
    _mount_over(folders, hidden)


def user_namespace(folders: list[str], hidden: list[str]) -> None:
    """Confine this process as `bind` does, with the rights that a new user namespace gives it."""
    uid, gid = os.geteuid(), os.getegid()
    _call("unshare", CLONE_NEWUSER | CLONE_NEWNS)
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    if not os.path.exists("/proc/self/setgroups"):  # As under gVisor.
        del maps["setgroups"]
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())
    _mount_over(folders, hidden)


def landlock(folders: list[str], hidden: list[str]) -> None:
    """Confine this process with Landlock. Raises OSError if that would break its usual folders."""
    abi = _call("syscall", LANDLOCK_CREATE_RULESET, None, 0, 1)
    if abi < LANDLOCK_ABI:
        raise OSError(f"this kernel has Landlock ABI {abi}, and {LANDLOCK_ABI} is needed")
    # The root is a workdir or a home only where a container has named none. It is not spared,
    # since Landlock is all that Docker allows.
    above = {parent for folder in folders for parent in _parents(folder)} - {"/"}
    for needed in (os.getcwd(), "/tmp", os.environ.get("TMPDIR"), os.environ.get("HOME")):
        if needed and os.path.realpath(needed) in above and os.access(needed, os.W_OK):
            raise OSError(
                f"a store is below {needed}, where no new file could be made."
                " Give the worker a workdir, HOME and TMPDIR that hold no store"
            )
    if folders:
        _deny(folders, ALL_WRITES, FILE_WRITES)
    # The shell could not read back a file that it made above a hidden folder, as in its home.
    if hidden := [folder for folder in hidden if all(map(_is_fixed, _parents(folder)))]:
        _deny(hidden, READ_FILE, READ_FILE)


def _is_fixed(folder: str) -> bool:
    """Whether this process can list the folder, and can add nothing to it."""
    return os.access(folder, os.R_OK) and not os.access(folder, os.W_OK)


MECHANISMS = {"bind": bind, "landlock": landlock, "user_namespace": user_namespace}
"""The ways to confine a shell, by name. The one that breaks least comes first."""


def has_no_new_privileges() -> bool:
    """Whether this process has already lost `sudo`, as in most containers."""
    return bool(_call("prctl", PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0))


def _deny(folders: list[str], rights: int, file_rights: int) -> None:
    """Take Landlock rights away in these folders. `file_rights` are those that a file can have.

    Landlock can only allow, so this allows all that lies beside the way down to each folder.
    """
    # A ruleset that does not mention MOVE forbids every rename between folders.
    ruleset = _call("syscall", LANDLOCK_CREATE_RULESET, struct.pack("Q", rights | MOVE), 8, 0)
    above = {parent for folder in folders for parent in _parents(folder)}
    beside = {os.path.join(parent, name) for parent in above for name in os.listdir(parent)}
    for path in beside - above - set(folders):
        try:
            handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        allowed = rights | MOVE if stat.S_ISDIR(os.fstat(handle).st_mode) else file_rights
        _call("syscall", LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, handle), 0)
        os.close(handle)
    _call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)


def _mount_over(folders: list[str], hidden: list[str]) -> None:
    """Mount each of `folders` on itself, read-only, and an empty folder on each of `hidden`."""
    _mount(None, "/", MS_REC | MS_SLAVE)  # Keeps the new mounts from reaching the worker.
    for folder in filter(os.path.isdir, hidden):
        _call("mount", b"sidewatch", os.fsencode(folder), b"tmpfs", MS_RDONLY, None)
    pinned = {"/"}
    for folder in filter(os.path.isdir, folders):
        handle = os.open(folder, os.O_PATH)
        for parent in _parents(folder):
            if parent not in pinned:
                _pin(parent, folder)
                pinned.add(parent)
        _mount(f"/proc/self/fd/{handle}", folder, MS_BIND)
        # The remount keeps nosuid, nodev and noexec, which a user namespace may not lift.
        locked = os.statvfs(folder).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        _mount(None, folder, MS_REMOUNT | MS_BIND | MS_RDONLY | locked)
    os.chdir(os.getcwd())  # Moves onto the new mount, if the current folder got one.
    if folders:
        _give_up_mounting()


def _pin(parent: str, folder: str) -> None:
    """Keep `parent` from being renamed, by stacking a mount of it on `folder`, out of sight.

    A folder that something is mounted on cannot be renamed. This way the parent becomes such a
    folder, and yet stays on the file system that it was on.
    """
    _mount(parent, folder, MS_BIND | MS_REC)
    try:  # noqa: SIM105 (contextlib is slow to import)
        _mount(None, folder, MS_UNBINDABLE)  # Keeps the next parent's mount from copying it.
    except OSError:
        pass  # gVisor has no such mounts. The copies do no harm.


def _give_up_mounting() -> None:
    """Drop CAP_SYS_ADMIN, so that root cannot lift the guard with `mount -o remount,rw`."""
    header, sets = struct.pack("Ii", CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    _call("capget", header, sets)
    sets[2] &= ~(1 << CAP_SYS_ADMIN)  # The inheritable set, which bounds the ambient one.
    _call("capset", header, sets)
    if os.geteuid() == 0:
        _call("prctl", PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0)


def _parents(folder: str) -> list[str]:
    """Return the folders above this one, from the nearest to the root."""
    parent = os.path.dirname(folder)
    return [] if parent == folder else [parent, *_parents(parent)]


def _mount(source: str | None, target: str, flags: int) -> None:
    _call("mount", source and os.fsencode(source), os.fsencode(target), None, flags, None)


def _call(function: str, *arguments: object) -> int:
    widened = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _ask(name: str) -> list[str]:
    import _socket  # `socket` takes four times as long to import.

    link = _socket.socket(_socket.AF_UNIX)
    link.settimeout(ASK_SECONDS)
    link.connect(f"\0{name}")
    answer = b"".join(iter(lambda: link.recv(65536), b""))
    return os.fsdecode(answer).split("\0")


def _environment() -> dict[str, str]:
    """Return the environment that the shell would have without sidewatch, less credentials.

    It is read from /proc, since Python adds a locale to `os.environ`.
    """
    with open("/proc/self/environ", "rb") as file:
        entries = os.fsdecode(file.read()).split("\0")
    given = {name: value for name, _, value in (e.partition("=") for e in entries) if name}
    saved = {name: given[SAVED + name] for name in STARTUP_VARIABLES if SAVED + name in given}
    return saved | {
        name: value
        for name, value in given.items()
        if name not in (*STARTUP_VARIABLES, GO_SEAM)
        and not name.upper().startswith((PREFIX, "ANTHROPIC_"))
    }


def main(arguments: list[str]) -> None:
    split = arguments.index("--")
    (mechanism, *folders), (program, *argv) = arguments[:split], arguments[split + 1 :]
    try:
        environment = _environment()
        if mechanism == "ask":
            mechanism, *folders = _ask(*folders)
        if mechanism == "refuse":
            sys.exit("sidewatch cannot confine this shell, and confinement is required")
        if mechanism != "none":
            end = folders.index(HIDE) if HIDE in folders else len(folders)
            paths = [os.path.realpath(folder) for folder in folders]
            MECHANISMS[mechanism](paths[:end], paths[end + 1 :])
    except OSError as error:
        sys.exit(f"{FAILURE}{mechanism}: {error}")
    for number in (SIGPIPE, SIGXFSZ):  # Python ignores them, and a program would inherit that.
        _libc.signal(number, None)
    os.execve(program, argv, environment)


if __name__ == "__main__":
    main(sys.argv[1:])
