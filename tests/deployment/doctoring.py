"""`sidewatch doctor`, run in this process."""

import json

from click.testing import CliRunner

from sidewatch.cli import main


def doctor(config, *args):
    """The results, after a check of what holds for every run."""
    done = CliRunner().invoke(
        main, ["doctor", "--config", str(config), "--json", *args], catch_exceptions=False
    )
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.exit_code == bool(failures(results)), done.output
    assert all(("fix" in result) == (result["status"] != "ok") for result in results)
    return results


def failures(results):
    return [result for result in results if result["status"] == "fail"]


def said(results, check, status="ok"):
    chosen = [r for r in results if (r["check"], r["status"]) == (check, status)]
    return "\n".join(f"{result['message']} {result.get('fix', '')}" for result in chosen)


def make_store(root, name):
    folder = root / name
    folder.mkdir(0o700)
    (folder / ".anthropic-memory-store").write_text(f"version 1\nmemstore_{name}")
    (folder / "refunds.md").write_text("30 days\n")
    return folder
