"""A journal filled through its own writers, for histories that a daemon would take days to live."""

import hashlib
import html
import os
import re
import time
from collections import defaultdict

import tomli_w
from click.testing import CliRunner

from harness import spans
from sidewatch.cli import main
from sidewatch.config import sources
from sidewatch.disk.folder import Folder
from sidewatch.findings.records import Finding
from sidewatch.findings.rules import RULES
from sidewatch.journal import database, tables
from sidewatch.journal.memory import MemoryJournal, Update
from sidewatch.journal.spans import SpanJournal
from sidewatch.otlp.reader import Reader
from sidewatch.stores.mounts import MountRecord
from sidewatch.traces import convention, grouping, run_rules
from sidewatch.traces.runs import Run


class Journal:
    """It holds the daemon's lock until `stop`."""

    def __init__(self, folder, **settings):
        self.root, self.config = folder / "memory", folder / "sidewatch.toml"
        self.root.mkdir()
        memory = {"root": str(self.root)} | settings.pop("memory", {})
        fixed = {"state_dir": str(folder / "state"), "metrics": {"listen": "127.0.0.1:0"}}
        self.config.write_text(tomli_w.dumps(fixed | {"memory": memory} | settings))
        self._lock = database.claim(folder / "state")
        self.spans, self.memory = SpanJournal(folder / "state"), MemoryJournal(folder / "state")
        self._reader = Reader(convention.load(sources.load(self.config).conventions))

    def stop(self):
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def close(self):
        self.stop()
        self.spans.db.close()
        self.memory.db.close()

    def add_spans(self, made):
        """As one batch, with its runs closed."""
        payload, now = spans.request(made).SerializeToString(), time.time()
        traces = defaultdict(dict)
        for span in self._reader.read(payload).usable:
            traces[span.trace_id][span.span_id] = span
        with self.spans.transaction():
            self.spans.add_batch(payload, len(made), traces, now)
            for trace in traces.values():
                outcome = run_rules.close(
                    *grouping.group(trace), trace, self._reader.convention, now
                )
                if outcome.runs:
                    self.spans.save_runs(outcome.runs, True, now)
                broken = [(span, p) for span in trace.values() for p in span.shape.violations]
                for found in outcome.findings + [run_rules.span_finding(*b, now) for b in broken]:
                    tables.add_finding(self.spans.db, found)

    def add_runs(self, summaries):
        """Runs whose spans retention has dropped."""
        with self.spans.transaction():
            for run in summaries:
                self.spans.save_runs([run], False, run.ended)

    def add_finding(self, rule, before=None, after=None, **fields):
        versions = {"before_sha256": before, "after_sha256": after}
        hashes = {key: hashlib.sha256(data) for key, data in versions.items() if data is not None}
        made = finding(rule, **{key: each.hexdigest() for key, each in hashes.items()} | fields)
        contents = {each.digest(): (made.store, versions[key]) for key, each in hashes.items()}
        self.memory.apply(Update(findings={made.id: made}, contents=contents), 2**30)
        return made

    def add_store(self, name, files=None, history=(), **fields):
        """Mounted if it is given files. `history` has a count for each of the last hours."""
        now = time.time()
        fields = {"access": "read_write", "evidence": "manifest", "updated": now} | fields
        if files is None:
            fields |= {"id": name, "ended": fields["updated"]}
        else:
            (self.root / name).mkdir()
            for path, data in files.items():
                (self.root / name / path).write_bytes(data)
            folder = Folder(str(self.root / name))
            fields |= {"id": folder.identity, "folder_identity": folder.identity}
            folder.close()
        count = history[-1] if history else len(files or ())
        record = MountRecord(root=str(self.root), store=name, started=now, files=count, **fields)
        key = record.identity.key
        samples = [(key, now // 3600 - ago, n, 0) for ago, n in enumerate(reversed(history))]
        tables.insert(self.memory.db, "INSERT INTO growth", samples)
        self.memory.apply(Update(mounts={record.id: record}), 2**30)

    def report(self, *args):
        return report(self.config, *args)


def summary(status, ago=60, failure_class="timeout", **fields):
    ended = time.time() - ago
    if status == "failure":
        fields = {"failure_class": failure_class, "disposition": "retry"} | fields
    ids = {"trace_id": os.urandom(16).hex(), "run_id": os.urandom(8).hex()}
    return Run(
        dialect="agent", status=status, started=ended - 5, ended=ended, cycles=3, **ids | fields
    )


def finding(rule, **fields):
    usual = {"id": os.urandom(8).hex(), "time": time.time(), "message": f"A case of {rule}."}
    if rule.endswith("_write"):
        usual |= {"store": "policy", "path": "/refunds.md", "operation": "modify"}
    return Finding(rule=rule, severity=RULES[rule].severity, **usual | fields)


def invoke(config, *args):
    return CliRunner().invoke(main, ["report", "--config", str(config), *map(str, args)])


def report(config, *args):
    done = invoke(config, "-o", "-", *args)
    if done.exit_code:
        raise AssertionError(done.output) from done.exception
    return Page(done.stdout)


class Page(str):
    def text(self, section=None):
        """What a reader sees, on one line."""
        pattern = f'<section id="{section}">(.*?)</section>' if section else "<body>(.*)"
        markup = re.search(pattern, self, re.S)[1]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())

    @property
    def headline(self):
        return re.search("<h1>(.*)</h1>", self)[1]
