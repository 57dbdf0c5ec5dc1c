"""`sidewatch check`: hold saved spans against the convention."""

import sys

import click
import msgspec

from sidewatch.cli import options, output
from sidewatch.errors import SidewatchError
from sidewatch.findings.rules import SPAN_RULES
from sidewatch.review.saved_spans import MAX_FILE_BYTES, Inspection
from sidewatch.text import plural


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.as_json
@options.config
def check(files: tuple[str, ...], as_json: bool, **given: object) -> None:
    """Check saved spans against the span convention.

    A FILE is OTLP as JSON, JSON lines or protobuf; - is standard input. The exit status is 1 on a
    violation, and 2 if a file cannot be read.
    """
    inspection = Inspection(options.load(given))
    for name in files:
        try:
            with click.open_file(name, "rb") as file:
                inspection.add(name, file.read(MAX_FILE_BYTES + 1))
        except OSError as error:
            raise SidewatchError(f"cannot read {name}: {error.strerror}") from error
    inspection.judge()
    for finding in inspection.findings:
        source = inspection.sources.get(finding.span_id or "", files[0])
        if as_json:
            output.record(msgspec.to_builtins(finding) | {"source": source})
        else:
            rootless = finding.rule == "run_abandoned"
            message = "The files have no root span for this run." if rootless else finding.message
            output.line(f"{source}: {finding.rule}: {message} (span {finding.span_id})")
    say = output.note if as_json else output.line
    for why, count in inspection.unusable.items():
        say(f"{why}: the daemon would refuse {plural(count, 'span')}")
    for name, count in inspection.without_run.most_common():
        say(
            f"no run: {name} looks like a span of an agent, but belongs to no run"
            f" ({plural(count, 'span')}). Map its names under [dialects]; see docs/frameworks.md"
        )
    for message, count in inspection.advice.most_common():
        say(f"advice: {message} ({plural(count, 'span')})")
    violations = (
        sum(f.rule in SPAN_RULES for f in inspection.findings) + inspection.unusable.total()
    )
    checked = f"{plural(inspection.spans, 'span')} in {plural(len(inspection.runs), 'run')}"
    say(f"{checked}: {plural(violations, 'violation') if violations else 'no violation'}")
    sys.exit(1 if violations else 0)
