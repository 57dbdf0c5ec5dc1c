"""Pin a release: run `PYTHONPATH=tests python -m release.record NAME` in a checkout of it."""

import json
import shutil
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

from harness import spans
from harness.daemon import Daemon, sidewatch
from memory.by_hand import Wire, append
from release import conversation, pinned


def record(folder, scratch):
    folder.mkdir()
    messages = conversation.listen(scratch / "recorded")
    for message in messages:
        message.update(dict.fromkeys(message.keys() & {"token", "device", "inode"}, "0"))
    (folder / "hook.jsonl").write_text("".join(json.dumps(each) + "\n" for each in messages))
    runs = [
        *spans.run("night-1", start=time.time() - 60),
        *spans.run("night-2", failure="timeout", tool="fetch_invoice", start=time.time() - 50),
        *spans.run("night-3", root={"run.cycle_count": 9, "task.kind": None}),
    ]
    (folder / "spans.json").write_bytes(spans.to_json(spans.request(runs)) + b"\n")
    with Daemon(scratch / "daemon") as daemon:
        (folder / "scrape.txt").write_text(pinned.scrape_after_replay(folder, daemon))
        _leave_a_linked_bypass_mounted(daemon)
    shutil.rmtree(daemon.root)
    (folder / "journal").mkdir()
    for name in ("spans.db", "memory.db"):
        source = sqlite3.connect(daemon.state_dir / name)
        source.backup(copy := sqlite3.connect(folder / "journal" / name))
        copy.close()
    (folder / "commands.json").write_text(json.dumps(_outputs(folder, scratch), indent=1) + "\n")


def _leave_a_linked_bypass_mounted(daemon):
    with Wire(daemon) as hook:
        file = hook.mount(daemon, "handbook") / "f.md"
        append(file)
        run = spans.run("night-4", tool="bash", start=file.stat().st_ctime - 2.5)
        run[-3].attributes.append(spans.key_value("session.id", "sesn_1"))
        daemon.export(spans.request(run))
        daemon.wait(lambda: daemon.events("finding_linked"))
        daemon.wait_value("runs_total", 4)
        daemon.stop()


def _outputs(folder, scratch):
    state = shutil.copytree(folder / "journal", scratch / "state")

    def output(line):
        done = sidewatch(*pinned.arguments(line, state), cwd=folder)
        return {"status": done.returncode, "records": pinned.records(done.stdout)}

    lines = ["runs", "findings", "changes", "stores", "stores notes", "explain", "demo"]
    lines += ["explain night-4", "explain night-2 --cycle 1", "runs --class timeout"]
    lines += ["check spans.json", "doctor"]
    lines += [f"findings {finding['id']}" for finding in output("findings")["records"]]
    return {line: output(line) for line in lines}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="sidewatch-") as scratch:
        record(Path(__file__).with_name(sys.argv[1]), Path(scratch))
