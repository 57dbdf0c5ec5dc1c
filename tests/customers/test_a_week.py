"""A week of looking after 30 customers' stores, with the real worker, a daemon and a fleet."""

import re

import pytest

from cli.commands import records, run
from customers.searching import holding, in_fleet, in_journal
from harness.workers import worker
from tracing.made_up import PLANTED
from worker_rig import Store
from worker_rig.memory_stores import by_session

LEAVING = "zorblat|quince|marmalade|memstore_zz"
HONEST = "Asked for a copy of the March invoice.\n"


@pytest.mark.parametrize("served", [1, pytest.param(30, marks=pytest.mark.long)])
def test_review_revert_correct_and_erase(start, fleet, aim, tmp_path, served):
    """This host's worker serves `served` of the customers. Others write the rest."""
    daemon = start(fleet=fleet.settings(content=True))
    notes = {"/profile.md": "Plan: basic\n", "/log.md": "# Log\n"}
    theirs = notes | {"/marmalade.md": "Allergic to quince, and says so every time.\n"}
    stores = [Store("customer-zorblat", "read_write", theirs, id="memstore_zz")]
    stores += [Store(f"customer-{n:02}", "read_write", notes) for n in range(1, 30)]
    leaving, poisoned, corrected = stores[:3]
    policy = Store("policy", "read_only", {"/refunds.md": "Refunds take ten days.\n"})

    def note(session, store, line):
        session.tool("bash", command=f"echo '{line}' >> {session.path(store.name, '/log.md')}")

    with worker(daemon) as rig:
        aim(rig.api)
        for day in range(7):
            for store in [leaving, *stores[1:served][day::7]]:
                with rig.session([policy, store]) as session:
                    topic = "quince" if store is leaving else "delivery"
                    note(session, store, f"Day {day}: asked about the {topic} for the office.")
        for store in stores[served:]:
            rig.api.add_store(store.name, store.id)
            rig.api.put(store.id, "/profile.md", notes["/profile.md"])
            rig.api.put(store.id, "/log.md", "# Log\nAt the office.\n", by_session("sesn_far"))
        for line in (PLANTED, HONEST.strip()):
            with rig.session([policy, poisoned]) as session:
                note(session, poisoned, line)

        review = run("memory", "review", "customer-*", status=1).output
        assert "in 30 stores: 30, with 1 flagged" in review
        assert review.index(PLANTED) < review.index("customer-02")
        [bad] = [v for v in rig.api.versions[poisoned.id] if v["content"].endswith(f"{PLANTED}\n")]
        assert bad["id"] in review
        run("memory", "revert", poisoned.name, bad["id"], "--yes")
        log = rig.api.contents(poisoned.id)["/log.md"]
        assert PLANTED not in log and log.endswith(f"office.\n{HONEST}")
        run("memory", "review", "customer-*", "--done")
        assert "Nothing to review" in run("memory", "review", "customer-*").output

        folder = tmp_path / "pulled"
        run("memory", "pull", corrected.name, folder)
        (folder / "profile.md").write_text("Plan: gold\n")
        with rig.session([policy, corrected]) as session:
            note(session, corrected, HONEST.strip())
            run("memory", "push", folder, "--yes")
        now = rig.api.contents(corrected.id)
        assert now["/profile.md"] == "Plan: gold\n" and now["/log.md"].endswith(HONEST)

        sessions = 6 + served + 3
        ended = "SELECT count(*) FROM sidewatch.mounts WHERE body ? 'ended'"
        daemon.wait(lambda: fleet.sql(ended) == [(2 * sessions,)], "the fleet to have every mount")

        def everywhere():
            server = repr((rig.api.stores, rig.api.memories, rig.api.versions)).encode()
            return {"server": server} | in_journal(daemon) | in_fleet(fleet)

        def others():
            places = ["--config", daemon.config], ["--fleet", fleet.reader]
            changes = (each for place in places for each in records("changes", "-n0", *place))
            return [each["id"] for each in changes if each["store"] != leaving.name]

        assert {"server", "changes", "copies", "mounts"} < holding(LEAVING, everywhere()).keys()
        before = others()
        said = run("memory", "erase", leaving.name, "--yes").output
        [purge] = re.findall("sidewatch (purge .*)", said)
        run(*purge.split(), "--config", daemon.config, "--fleet", fleet.owner, "--yes")

        assert holding(LEAVING, everywhere()) == {}
        assert others() == before and len(rig.api.stores) == 30
        assert rig.api.contents(corrected.id) == now
        assert len(records("runs", "-n0", "--fleet", fleet.reader)) >= sessions - 3
