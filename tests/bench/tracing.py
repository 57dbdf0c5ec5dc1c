"""What the content checks and masking cost the daemon, and whether they hold up a bypass."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from bench.results import spread
from harness import spans
from harness.daemon import Daemon
from harness.needs import REPOSITORY
from memory.by_hand import append, frozen, make_store, mount
from sidewatch.config.content import Content
from sidewatch.otlp.masking import Masker


def measure(effort, results):
    prose = (REPOSITORY / "docs" / "limits.md").read_text()
    count = effort.of(10_000, least=50)
    files = {f"/{n % 100}/{n}.md": f"{n} {prose[n % 5000 :][:2000]}" for n in range(count)}
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder, fresh=True, memory={"read_only": ["policy"]}) as daemon,
    ):
        policy = mount(daemon)
        first, delays = _mount_large(daemon, files, "checked", policy)
        second, usual = _mount_large(daemon, files, "known", policy)
    results.details += [
        (f"Mounting {count:,} files of 2 kB, CPU: first, again", f"{first:.2f} s, {second:.2f} s"),
        ("A bypass while they are checked", spread(delays, ".0f", " ms")),
        ("A bypass at the second mount, which needs no checks", spread(usual, ".0f", " ms")),
    ]

    masker, used = Masker(Content()), 0.0
    for batch in range(10):
        runs = [span for n in range(100) for span in spans.run(f"task-{batch}-{n}")]
        payload, start = spans.request(runs).SerializeToString(), time.process_time()
        masker.mask(payload)
        used = time.process_time() - start
    results.details.append(("Masking, CPU for a small span", f"{used * 1000:.1f} µs"))


def _mount_large(daemon, files, outcome, policy):
    done, before, delays = _checks(daemon, outcome), _cpu(daemon), []
    with frozen(daemon):
        folder = make_store(daemon.root, "large", files)
    earlier = len(daemon.findings("bypass_write"))
    while not delays or _checks(daemon, outcome) < done + len(files):
        written = time.time()
        append(next(policy.glob("*.md")))
        daemon.wait(lambda: len(daemon.findings("bypass_write")) > earlier + len(delays))
        delays.append((daemon.findings("bypass_write")[-1]["time"] - written) * 1000)
        time.sleep(0.05)
    used = _cpu(daemon) - before
    shutil.rmtree(folder)
    daemon.wait_value("memory_files", None, store="large")
    return used, delays


def _checks(daemon, outcome):
    return daemon.value("memory_content_checks_total", outcome=outcome)


def _cpu(daemon):
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
