"""The memory roots, and the stores in them."""

import contextlib
import glob
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sidewatch.config.memory import Memory
from sidewatch.config.settings import Settings
from sidewatch.disk.folder import Folder
from sidewatch.doctor import kernel
from sidewatch.doctor.results import Result, fail, ok, user, warn
from sidewatch.doctor.running import DaemonState, Report
from sidewatch.errors import SidewatchError
from sidewatch.journal.memory import MemoryReader
from sidewatch.memory.mounts import roots
from sidewatch.text import from_path, plural

_GRANT_READ = "Run the daemon with the worker's uid or CAP_DAC_READ_SEARCH, as the unit does."
_ADD_HOOK = "Add the memory hook to the worker (docs/hook.md)"
_BLIND = {
    "unreadable": ("cannot be read", _GRANT_READ),
    "watch_limit": (
        "is not watched for events",
        "Raise fs.inotify.max_user_watches and fs.inotify.max_user_instances with sysctl.",
    ),
    "events_lost": ("lost events", "A rescan is under way. Raise fs.inotify.max_queued_events."),
    "too_many_files": ("has too many files to track", "Find what fills it, and remove them."),
    "hook_lost": ("has lost its hook", "Check that the worker is alive and reaches the socket."),
    "weak_evidence": (
        "has less evidence than memory.require",
        f"{_ADD_HOOK}, or turn on writer identity.",
    ),
    "outside_root": ("is mounted outside memory.root", "Add its parent folder to memory.root."),
    "too_many_stores": (
        f"stands for the stores beyond {roots.MAX_MOUNTS}, which are not watched",
        "Remove the folders of ended sessions, or split the roots between two daemons.",
    ),
}


class _Seen(NamedTuple):
    """What this user sees of the roots."""

    roots: dict[str, str]
    stores: list[str]
    unreadable: set[str]
    folders: int


def _look(memory: Memory) -> _Seen:
    paths, unmatched = roots.expand(memory.roots)
    states = dict.fromkeys(unmatched, "missing")
    stores: list[str] = []
    for path in paths:
        try:
            with os.scandir(path) as listing:
                folders = [item for item in listing if item.is_dir(follow_symlinks=False)]
            stores += sorted(item.path for item in folders if item.name != "lost+found")
            states[path] = "readable"
        except (FileNotFoundError, NotADirectoryError):
            states[path] = "missing"
        except OSError:
            states[path] = "unreadable"
    walks = {store: _walk(store) for store in stores}
    unreadable = {store for store, (_, readable) in walks.items() if not readable}
    return _Seen(states, stores, unreadable, len(paths) + sum(n for n, _ in walks.values()))


def watching(settings: Settings, daemon: DaemonState) -> Iterator[Result]:
    seen, report = _look(settings.memory), daemon.report
    yield from _roots(report.roots if report else seen.roots, "The daemon" if report else user())
    yield from _reported_stores(report) if report else _seen_stores(seen)
    if report:
        yield from _guards(report)
        yield from _write_rules(Path(settings.state_dir))
    yield from kernel.watching(settings.memory, daemon, seen.folders)


def _walk(store: str) -> tuple[int, bool]:
    """The number of folders in a store, and whether all of it can be read."""
    folders: list[str] = []
    errors: list[str] = []
    try:
        with contextlib.closing(Folder(store)) as top:
            for listing in top.walk(
                "", lambda path, _: folders.append(path), lambda path, _: errors.append(path)
            ):
                for path in [*listing][:1]:  # A worker gives all of its files one mode.
                    top.read(path)
    except FileNotFoundError:
        return 0, True
    except OSError:
        return len(folders), False
    return len(folders), not errors


def _roots(states: dict[str, str], who: str) -> Iterator[Result]:
    if not states:
        yield warn("roots", "memory.root is empty, so no store is watched.", "Set memory.root.")
    for path, state in states.items():
        if state == "unreadable":
            yield fail("roots", f"{who} cannot read {from_path(path)}.", _GRANT_READ)
        elif state == "missing" and _awaits_a_session(path):
            yield ok("roots", f"{from_path(path)} matches no folder now, as between sessions.")
        elif state == "missing":
            fix = "Make it, or correct memory.root. The systemd unit hides /home and /tmp."
            yield warn(
                "roots",
                f"{who} cannot find {from_path(path)}. It will be watched once it exists.",
                fix,
            )
        else:
            yield ok("roots", f"{from_path(path)} is {state}.")


def _awaits_a_session(root: str) -> bool:
    """Whether this is a `*` pattern whose fixed part exists, so that sessions' roots can appear."""
    fixed = itertools.takewhile(lambda part: not glob.has_magic(part), Path(root).parts)
    return "*" in root and os.path.isdir(Path(*fixed))


def _seen_stores(seen: _Seen) -> Iterator[Result]:
    for store in sorted(seen.unreadable):
        yield fail("stores", f"{user()} cannot read {from_path(store)}.", _GRANT_READ)
    if not seen.unreadable:
        yield ok("stores", f"{plural(len(seen.stores), 'store')} found, and none unreadable.")


def _reported_stores(report: Report) -> Iterator[Result]:
    blind, stores = report.labels("memory_blind"), report.labels("memory_store_info")
    for labels in blind:
        reason = labels["reason"]
        what, fix = _BLIND.get(reason, (f"is not fully seen ({reason})", "See docs/alerts.md."))
        yield fail("stores", f"{labels['store']} {what}.", fix)
    for labels in report.labels("memory_stuck_mounts"):
        what = f"The folder of {labels['store']} was left behind, and fails each session with it."
        yield fail("stores", what, "Once no session uses it, move it out of the memory root.")
    for labels in stores:
        store, access = labels["store"], labels["access"]
        if any(store == each["store"] for each in blind):
            continue
        if access == "unknown":
            fix = f"{_ADD_HOOK}, or name the store in memory.read_only if it must not change."
            yield warn(
                "stores",
                f"{store} has unknown access: it may be read_only, but no write to it pages.",
                fix,
            )
        else:
            yield ok("stores", f"{store} is {access}, with {labels['evidence']} evidence.")
    if not (blind or stores):
        yield ok("stores", "No store is mounted now.")


def _guards(report: Report) -> Iterator[Result]:
    """Report the guards of each store. They are a choice, so it is no fault to have none."""
    for labels in report.labels("memory_guard", 0):
        fix = "The worker's log says why; docs/guards.md says what each mechanism needs."
        yield fail("guards", f"The shell could not be kept from writing to {labels['store']}.", fix)
    stores = report.labels("memory_store_info")
    holding = {each["store"]: list[str]() for each in stores if each["access"] == "read_only"}
    for labels in report.labels("memory_guard"):
        holding.setdefault(labels["store"], []).append(labels["guard"])
    for store, guards in holding.items():
        if guards:
            yield ok("guards", f"{store} is guarded by {' and '.join(sorted(guards))}.")
        else:
            yield ok("guards", f"{store} has no guard: a write is not stopped (docs/guards.md).")


def _write_rules(state_dir: Path) -> Iterator[Result]:
    """The metrics do not name them. Another check reports a journal that cannot be read."""
    with (
        contextlib.suppress(SidewatchError),
        contextlib.closing(MemoryReader.open(state_dir, leave_no_files=True)) as journal,
    ):
        for mount in journal.live_mounts().values():
            if names := mount.guards_in_force.rule_names:
                yield ok("guards", f"{mount.store} has the write rules {names}.")
