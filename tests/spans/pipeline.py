"""The span half in this process, on a real journal, with the test in charge of time."""

import functools
import time

from harness.spans import request
from sidewatch.config import toml_files
from sidewatch.config.settings import Settings
from sidewatch.journal import tables
from sidewatch.journal.memory import MemoryJournal
from sidewatch.journal.spans import SpanJournal
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp import decoding
from sidewatch.otlp.masking import Masker
from sidewatch.otlp.messages import Request, spans_of
from sidewatch.pipeline.recorder import Recorder
from sidewatch.runtime.reporter import Reporter
from sidewatch.traces import convention
from sidewatch.traces.runs import Run

_packaged = functools.cache(convention.load)


def total(metrics, name, **labels):
    found = [sample for family in metrics.collect() for sample in family.samples]
    named = [sample for sample in found if sample.name == f"sidewatch_{name}"]
    return sum(sample.value for sample in named if labels.items() <= sample.labels.items())


class Pipeline:
    """Keyword arguments are tables of the settings file."""

    def __init__(self, folder, **settings):
        settings = {"state_dir": str(folder)} | settings
        self.folder, self.settings = folder, toml_files.convert(settings, Settings, "settings")
        self.findings = []
        self._open()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.journal.db.close()
        self._memory.db.close()

    def _open(self):
        self.metrics = Catalog(self.settings.metrics.max_series)
        self.reporter = Reporter(self.metrics)
        self.reporter.listeners.append(self.findings.append)
        self.journal, self._memory = SpanJournal(self.folder), MemoryJournal(self.folder)
        self.journal.db.execute("PRAGMA synchronous = OFF")
        given = self.settings.conventions
        rules = convention.load(given) if given.files else _packaged(given)
        self.recorder = Recorder(
            self.settings, rules, self.journal, self._memory, self.metrics, self.reporter
        )

    def restart(self):
        self.__exit__()
        self._open()

    def send(self, spans):
        data = spans if isinstance(spans, bytes) else request(spans).SerializeToString()
        globs, admission = self.settings.conventions.redact, self.recorder.admission()
        redacted = convention.matcher(globs) if globs else None
        content = self.settings.content
        masker = Masker(content) if content.redact_spans else None
        decoded = decoding.decode(decoding.Body(data), 2**26, redacted, masker)
        response = admission.admit(decoded.payload)
        self.recorder.commit(admission)
        return response

    def after(self, seconds):
        while self.recorder.hook_reports.has_work:  # They came before the wait.
            self.recorder.close_due(time.monotonic())
        while self.recorder.close_due(time.monotonic() + seconds):
            pass
        return self.runs()

    def settle(self):
        return self.after(self.settings.runs.settle_seconds)

    def abandon(self):
        return self.after(self.settings.runs.abandon_seconds)

    def judge(self, spans):
        """The rule and attribute of each finding that these spans come to."""
        self.findings.clear()
        self.send(spans)
        self.settle()
        return self.broken()

    def broken(self):
        return sorted((finding.rule, finding.attribute or "") for finding in self.findings)

    def runs(self):
        return list(tables.records(self.journal.db, Run, "SELECT body FROM runs ORDER BY seq"))

    def downstream(self):
        return b"".join(self.journal.unsent(0, 2**30).payloads)

    def spans_downstream(self):
        return list(spans_of(Request.FromString(self.downstream())))

    def value(self, name, **labels):
        return total(self.metrics, name, **labels)
