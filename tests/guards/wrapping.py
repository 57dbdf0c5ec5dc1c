"""`sidewatch wrap` around a small command, with no daemon."""

import contextlib
import os
import subprocess

from harness import processes
from harness.daemon import PROGRAM

FORKED = {"kind": "wrap", "modules": ["sidewatch.cli.commands.wrap"]}
# Nothing listens there, so that a test which forgets its upstream reaches nobody.
NOWHERE = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "SIDEWATCH_HOOK_SOCKET": "/nonexistent"}


def variables(**extra):
    return {"PATH": os.environ["PATH"], **NOWHERE, **extra}


def wrap(*arguments, **extra):
    """Runs it to its end."""
    command = [*PROGRAM, "wrap", *arguments]
    options = {"capture_output": True, "text": True, "timeout": 60}
    return processes.run(command, env=variables(**extra), **options, **FORKED)


@contextlib.contextmanager
def started(script, *flags, prefix=(), **extra):
    command = [*prefix, *PROGRAM, "wrap", *flags, "--", "bash", "-c", script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with processes.start(command, env=variables(**extra), text=True, **pipes, **FORKED) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def proxy(upstream_url, *flags, **extra):
    """The process, with the base URL that its worker got as `url`."""
    script = 'echo "$ANTHROPIC_BASE_URL"; read -r'
    with started(script, *flags, ANTHROPIC_BASE_URL=upstream_url, **extra) as process:
        process.url = process.stdout.readline().strip()
        assert process.url, process.stderr.read()
        yield process
