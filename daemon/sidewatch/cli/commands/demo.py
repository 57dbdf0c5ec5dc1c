"""`sidewatch demo`: show the daemon at work on a scripted agent."""

import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from sidewatch.cli import options, output
from sidewatch.cli.commands import explain, findings, stores
from sidewatch.config import sources
from sidewatch.config.settings import Settings
from sidewatch.demo import scenes
from sidewatch.demo.stage import Stage
from sidewatch.journal.archive import Archive, Filter
from sidewatch.review import diffs, lookup
from sidewatch.review.survey import Survey

SHOWN_METRICS = (
    "sidewatch_runs_total",
    "sidewatch_convention_violations_total",
    "sidewatch_memory_bypass_writes_total",
    "sidewatch_memory_lost_files_total",
)


@click.command()
@click.option("--keep", is_flag=True, help="Leave the daemon serving until Ctrl-C.")
@options.as_json
@options.config
def demo(keep: bool, as_json: bool, **_: Any) -> None:
    """Show sidewatch at work on a small agent that misbehaves.

    The real daemon runs on a temporary folder and free ports, and on no settings of yours.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # A store under /tmp would rule out Landlock, which is all that many containers allow.
    beside_tmp = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    scratch = tempfile.TemporaryDirectory(
        prefix="sidewatch-", dir="/var/tmp" if beside_tmp else None
    )
    with scratch as folder, Stage(Path(folder)) as stage:
        scenes.play(stage, narrate=(lambda _: None) if as_json else output.line)
        settings = sources.load(stage.config, environ={})
        if as_json:
            for finding in reversed(list(Archive(settings.state_dir).findings(Filter()))):
                output.record(finding)
            output.record(stage.addresses | {"config": str(stage.config)})
        else:
            _show(stage, settings)
        if keep:
            _serve(stage)


def _show(stage: Stage, settings: Settings) -> None:
    archive = Archive(settings.state_dir)
    _prompt(f"curl http://{stage.addresses['metrics']}/metrics")
    for sample in stage.scrape().splitlines():
        if sample.startswith(SHOWN_METRICS) and not sample.endswith(" 0.0"):
            output.line(sample)
    _prompt("sidewatch stores")
    stores.print_table(Survey(settings.memory, archive.memory, watched=True).stores())
    _prompt("sidewatch findings")
    findings.print_table(list(archive.findings(Filter()))[::-1])
    for bypass in archive.findings(Filter(rule="bypass_write")):
        _prompt(f"sidewatch findings {bypass.id}")
        findings.show(bypass, diffs.diff(bypass, archive))
    if story := lookup.story(settings, None):
        _prompt("sidewatch explain")
        explain.show(story)
    archive.close()


def _prompt(command: str) -> None:
    output.line()
    output.line(f"$ {command}", fg="cyan")


def _serve(stage: Stage) -> None:
    output.note("")
    output.note(f"Serving http://{stage.addresses['metrics']}/metrics until Ctrl-C. Try:")
    output.note(f"  echo 'Ship free.' >> {stage.root}/policy/shipping.md")
    program = Path(sys.executable).with_name("sidewatch")
    output.note(f"  {program} findings --config {stage.config}")
    try:
        stage.wait_until_stopped()
    except KeyboardInterrupt:
        output.note("")
