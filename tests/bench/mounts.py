"""Many mounts on one host: what a write costs among them, and what they cost when idle."""

import contextlib
import itertools
import statistics
import time

from bench.contenders import Sidewatch, cpu_seconds, mebibytes
from bench.footprint import idle_share
from bench.results import in_turn, ratios, spread
from memory.by_hand import Wire, append, make_store, wait_until_read

FEW, MANY, WRITES, PAUSE_SECONDS = 8, 2000, 40, 0.15
IDLE_MOUNTS, STORES_PER_ROOT = 400, 8
MEMORIES = {f"/{number}.md": f"note {number}\n" for number in range(5)}


class Host:
    """Each root is a worker of its own, with a hook and eight read_only stores."""

    def __init__(self, stack, mounts):
        self.subject = Sidewatch(stack)
        self.daemon, self.folders = self.subject.daemon, []
        self.daemon.reload(memory={"root": f"{self.daemon.root}/*"})
        for number in range(mounts):
            if number % STORES_PER_ROOT == 0:
                hook = stack.enter_context(Wire(self.daemon))
                hook.root = self.daemon.root / str(number)
            self.folders.append(make_store(hook.root, f"store-{number}", MEMORIES))
            hook.attach(
                f"store-{number}", MEMORIES, mount=number, session_id=f"sesn_{hook.root.name}"
            )
        wait_until_read(self.daemon, self.folders)
        self.daemon.wait_value("memory_content_backlog", 0)
        self._victims = itertools.cycle(self.folders[:FEW])

    def milliseconds_per_write(self, writes):
        """The writes are far enough apart that each is judged, saved and reported alone."""
        found, before = len(self.daemon.findings()), cpu_seconds(self.subject.pid)
        for folder in itertools.islice(self._victims, writes):
            append(folder / "0.md")
            time.sleep(PAUSE_SECONDS)
        self.daemon.wait(lambda: len(self.daemon.findings()) == found + writes)
        return (cpu_seconds(self.subject.pid) - before) / writes * 1000


def write_cost(effort, results):
    with contextlib.ExitStack() as stack:
        hosts = [Host(stack, count) for count in (FEW, effort.of(MANY, FEW))]
        writes = effort.of(WRITES, 2)
        few, many = in_turn(hosts, effort.rounds, lambda host: host.milliseconds_per_write(writes))
        name = f"Mounts, {FEW} to {len(hosts[1].folders):,}: CPU per write"
        ratio = ratios(many, few)
        results.target(
            name, "within 1.5x", spread(ratio, ".2f", "x"), statistics.median(ratio) <= 1.5
        )
        medians = map(statistics.median, (few, many))
        results.details.append((name, "{:.1f} ms to {:.1f} ms".format(*medians)))


def idle(effort, results):
    with contextlib.ExitStack() as stack:
        host = Host(stack, effort.of(IDLE_MOUNTS, FEW))
        mounts = len(host.folders)
        name = f"{mounts} mounts in {mounts // STORES_PER_ROOT} roots"
        share = idle_share(host.subject, mounts * len(MEMORIES), mounts, effort)
        results.target(f"Idle CPU, {name}", "under 1% of a core", f"{share:.2%}", share < 0.01)
        memory = mebibytes(host.subject.pid, "VmRSS")
        results.details.append((f"Memory, idle, {name}", f"{memory:.0f} MiB"))


def write_without_event(effort, results):
    """Writes through hard links to read_only files, on a host with many writable ones."""
    with contextlib.ExitStack() as stack:
        subject = Sidewatch(stack, memory={"read_only": ["policy-*"], "writer_identity": "off"})
        daemon, folders = subject.daemon, []
        for kind, files in ("notes", 8750), ("policy", 1250):
            notes = {f"/{n % 50}/{n}.md": f"note {n}\n" for n in range(effort.of(files))}
            folders += [make_store(daemon.folder, f"{kind}-{n}", notes) for n in range(FEW)]
        links = [daemon.folder / f"link-{n}" for n in range(FEW)]
        for link, folder in zip(links, folders[FEW:], strict=True):
            link.hardlink_to(folder / "0/0.md")
        daemon.stop()
        folders = [folder.rename(daemon.root / folder.name) for folder in folders]
        if effort.scale < 1:
            daemon.configure(memory={"rescan_seconds": 0.2})
        wait_until_read(daemon.start(), folders)
        daemon.wait(lambda: not daemon.value("memory_content_backlog"), seconds=600)
        before, began = cpu_seconds(daemon.process.pid), time.monotonic()
        for link in links:
            append(link)
        while len(daemon.findings()) < FEW:
            assert time.monotonic() < began + 600, "the writes were not found"
            time.sleep(0.5)
        took = time.monotonic() - began
        share = (cpu_seconds(daemon.process.pid) - before) / took
        name = "A write that makes no event, among 10,000 read_only files of 80,000"
        results.target(f"{name}: found after", "60 s", f"{took:.0f} s", took <= 60)
        results.target(f"{name}: CPU meanwhile", "under 1% of a core", f"{share:.2%}", share < 0.01)
