"""Read OTLP that was saved to a file, and hold it against the convention."""

import base64
import codecs
import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Finding
from sidewatch.otlp import decoding
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.masking import Masker
from sidewatch.otlp.reader import Reader
from sidewatch.otlp.refusals import Refusal, Undecodable
from sidewatch.traces import convention, grouping, run_rules
from sidewatch.traces.runs import Run
from sidewatch.traces.spans import Span

MAX_FILE_BYTES = 1024**3

# Protobuf starts with a line feed, and its next bytes can be anything but this.
_JSON = re.compile(rb'\s*(\[\s*\{\s*"|\{\s*("\w|\}))')
_NOT_OTLP = (
    "is neither OTLP/JSON, which starts with `{`, nor OTLP protobuf. Save JSON as UTF-8, not"
    " UTF-16, and pipe a compressed file through `gunzip`"
)
_ID_KEYS = {"traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id"}
_BASE64_ID = re.compile(r"[\w+/-]{11}=|[\w+/-]{22}==", re.ASCII)
_BLANK = re.compile(r"[\s\ufeff]*")


class Inspection:
    """Gathers the spans of saved files and checks them. A run may be spread over the files."""

    def __init__(self, settings: Settings) -> None:
        self.findings: list[Finding] = []
        self.advice: Counter[str] = Counter()
        self.runs: list[Run] = []
        self.without_run: Counter[str] = Counter()
        """Spans that look like an agent's and belong to no run, by their name."""
        self.unusable: Counter[str] = Counter()
        self.sources: dict[str, str] = {}
        """Where each span was read, by its id."""
        self._reader = Reader(convention.load(settings.conventions))
        self._masker = Masker(settings.content)
        self._loop_calls = settings.runs.loop_calls
        self._traces: defaultdict[bytes, dict[bytes, Span]] = defaultdict(dict)

    @property
    def spans(self) -> int:
        return sum(map(len, self._traces.values()))

    def add(self, name: str, data: bytes) -> None:
        count = 0
        for place, body in _requests(name, data):
            try:
                decoded = decoding.decode(body, MAX_FILE_BYTES, masker=self._masker)
                batch = self._reader.read(decoded.payload)
            except Refusal as refusal:
                if isinstance(refusal, Undecodable) and not body.is_json:
                    raise SidewatchError(f"{place} {_NOT_OTLP}") from refusal
                raise SidewatchError(f"{place}: {refusal}") from refusal
            count += len(batch.spans)
            self.unusable.update(f"{place}: {why}" for why in batch.invalid.values())
            for span in batch.usable:
                self._traces[span.trace_id].setdefault(span.span_id, span)
                self.sources.setdefault(span.span_id.hex(), place)
        if not count:
            raise SidewatchError(f"{name} has no spans. OTLP/JSON has them under `resourceSpans`")

    def judge(self) -> None:
        now = time.time()
        for spans in self._traces.values():
            for span in spans.values():
                self.findings += [
                    run_rules.span_finding(span, p, now) for p in span.shape.violations
                ]
                self.advice.update(problem.message for problem in span.shape.advice)
            rules = self._reader.convention
            outcome = run_rules.close(*grouping.group(spans), spans, rules, now, self._loop_calls)
            self.without_run.update(span.shape.name for span in outcome.without_run)
            self.runs += outcome.runs
            self.findings += outcome.findings
            self.advice.update(problem.message for _, problem in outcome.advice)


def _requests(name: str, data: bytes) -> Iterator[tuple[str, Body]]:
    if len(data) > MAX_FILE_BYTES:
        raise SidewatchError(f"{name} is over 1 GiB; split it")
    bare = data.removeprefix(codecs.BOM_UTF8)
    if not _JSON.match(bare):
        if bare.strip():
            yield name, Body(data)
        return
    text, decoder, end, line = (
        bare.decode(errors="replace"),
        json.JSONDecoder(object_hook=_as_otlp),
        0,
        1,
    )
    while (start := _skip_blank(text, end)) < len(text):
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise SidewatchError(f"{name} is not valid JSON: {error}") from error
        is_list = isinstance(value, list)  # As `jq -s` makes of JSON lines.
        for request in value if is_list else [value]:
            encoded = json.dumps(request, ensure_ascii=False).encode(errors="replace")
            yield f"{name}:{line}", Body(encoded, is_json=True)
        line += text.count("\n", start, end)


def _as_otlp(saved: dict[str, Any]) -> Any:
    """Return one object of a saved file as OTLP/JSON has it.

    Protobuf's own printer writes ids in base64, not in hex. So does Tempo, whose API also puts the
    spans under `batches` or inside `trace`.
    """
    for key in saved.keys() & _ID_KEYS:
        if isinstance(value := saved[key], str) and _BASE64_ID.fullmatch(value):
            saved[key] = base64.urlsafe_b64decode(value).hex()
    if "batches" in saved:
        saved.setdefault("resourceSpans", saved.pop("batches"))
    inner = saved.get("trace")
    return inner if isinstance(inner, dict) and "resourceSpans" in inner else saved


def _skip_blank(text: str, start: int) -> int:
    blank = _BLANK.match(text, start)
    return blank.end() if blank else start
