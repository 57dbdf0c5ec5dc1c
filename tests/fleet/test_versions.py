"""Versions side by side, and one customer's report, from the fleet's database."""

import time

import msgspec
import pytest

from report.journals import finding, summary

pytestmark = pytest.mark.xdist_group("fleet")


def test_a_tool_that_fails_a_little_on_each_host_leads_the_summary(fleet):
    for number in range(9):
        version, failed = ("41", 0) if number < 3 else ("42", 1)
        use = {"search": (1, failed, 5)}
        run = summary("success", 600 - number, agent="billing", agent_version=version, tool_use=use)
        fleet.add(f"pod-{number}", number, runs=[msgspec.to_builtins(run)])
    [found] = fleet.records("summary", "--by", "version")

    assert found["changes"][0].startswith("The tool search is failing in version 42 of billing")
    tools = {group["name"]: group["totals"]["tools"]["search"] for group in found["groups"]}
    assert (tools["41"]["failed"], tools["42"]["failed"]) == (0, 6)
    assert len(fleet.records("summary", "--by", "host", "--version", "42")[0]["groups"]) == 6


def test_a_report_on_one_customer_names_no_other_nor_its_host(fleet):
    for number, name in enumerate(("acme", "zorg")):
        session = {"session_id": f"sesn_{name}"}
        store = {"store": f"{name}-notes", "store_id": f"memstore_{name}", **session}
        mount = {"id": name, "root": "/mnt/memory", "started": time.time() - 90, **store}
        run = summary("failure", agent_version=f"{name}-7", **session)
        parts = {"runs": [run], "findings": [finding("bypass_write", **store)], "mounts": [mount]}
        fleet.add(f"{name}-pod", number, **msgspec.to_builtins(parts))

    for subject in (("--session", "sesn_acme"), ("--store", "acme-notes")):
        page = fleet.run("report", *subject, "-o", "-").stdout
        assert all(each in page for each in ("acme-pod", "acme-7", "1 write bypassed"))
        assert "zorg" not in page
