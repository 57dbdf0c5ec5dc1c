"""Which store a name means, and names that the disk or the metrics have no room for."""

import shutil
import time

import pytest

from deployment.doctoring import doctor, said
from memory.by_hand import Wire, append, make_store, mount, wait_until_read
from memory.scene import scene, wait_until_gone, writes
from sidewatch.findings.records import Finding
from sidewatch.metrics.catalog import Catalog
from sidewatch.stores.identity import StoreIdentity
from worker_rig import Store


@pytest.mark.parametrize(
    ("entry", "matches"),
    [
        *((e, True) for e in ("refund_policy", "Refund Policy", "REFUND-*", "memstore_1")),
        *((e, True) for e in ("/mnt/memory/refund-policy/", "Réfund  policy!")),
        *((e, False) for e in ("refund", "refund_policy_2", "_", "memstore_10")),
    ],
)
def test_an_entry_matches_the_folder_that_a_worker_makes_of_it(entry, matches):
    assert StoreIdentity("refund-policy", "memstore_1").is_named([entry]) == matches


def test_a_store_is_guarded_under_its_own_name_and_doctor_names_an_idle_entry(start):
    daemon = start(memory={"read_only": ["refund_policy", "prices", "pricess"]})
    shutil.rmtree(mount(daemon, "prices"))
    wait_until_gone(daemon, ["prices"])

    append(mount(daemon, "refund-policy") / "f.md")

    assert daemon.wait(lambda: writes(daemon))[0]["rule"] == "bypass_write"
    [warning] = said(doctor(daemon.config), "settings", "warn").splitlines()
    assert "'pricess'" in warning and warning.endswith("prices, refund-policy.")


def test_two_stores_of_one_name_stay_two_and_a_renamed_store_stays_one(daemon):
    with Wire(daemon) as hook:
        for number, (name, key) in enumerate([("notes", "a"), ("notes", "b"), ("diary", "b")]):
            ids = {"store_id": f"memstore_{key}", "mount": number}
            shutil.rmtree(hook.mount(daemon, name, access="read_write", **ids))
            hook.say("end", mount=number)
            wait_until_gone(daemon, [name])

    listed = [(each["store"], each["store_id"]) for each in daemon.records("stores")]
    assert sorted(listed) == [("diary", "memstore_b"), ("notes", "memstore_a")]


def test_a_name_too_long_for_the_disk_affects_only_its_own_path(tmp_path):
    with scene("manifest", "python", tmp_path) as (daemon, rig):
        with rig.session([Store("policy", "read_only", {"/a.md": "one\n"})]) as session:
            session.remote_put("policy", f"/{'é' * 130}.md", "long\n")
            session.wait_for_sync()
            session.tool("bash", command=f"echo x >> {session.path('policy', '/a.md')}")
            daemon.wait(daemon.findings)
            assert daemon.value("memory_blind") is None
        wait_until_gone(daemon, ["policy"])

        assert [(f["rule"], f["path"]) for f in daemon.findings()] == [("bypass_write", "/a.md")]


def test_among_more_stores_than_series_those_with_news_keep_their_names(start):
    daemon = start(memory={"read_only": ["policy-*"], "max_files": 10}, metrics={"max_series": 20})
    for wave in range(2):
        folders = [make_store(daemon.root, f"policy-{wave}-{n}", {"/f.md": "x"}) for n in range(64)]
        full = make_store(daemon.root, f"zz-full-{wave}", {f"/{n}.md": "x" for n in range(9)})
        daemon.wait_value("memory_limit_ratio", 0.9, store=full.name, limit="files")
        wait_until_read(daemon, [*folders, full])

        append(folders[-1] / "f.md")

        daemon.wait_value("memory_bypass_writes_total", 1, store=folders[-1].name)
        assert daemon.value("memory_last_bypass_timestamp_seconds", store=folders[-1].name)
        assert '"_overflow"' not in daemon.scrape()
        assert daemon.value("series_overflowed") is None
        for folder in (*folders, full):
            shutil.rmtree(folder)


def test_past_the_cap_a_new_bypass_takes_the_place_of_one_whose_alert_is_over():
    catalog, now = Catalog(3), time.time()
    ages = {"oldest": 7000, "old": 5000, "recent": 60, "new": 0}
    for store, age in ages.items():
        facts = {"rule": "bypass_write", "severity": "critical", "operation": "modify"}
        catalog.count(Finding(id=store, time=now - age, message="", store=store, **facts))

    [times] = [f for f in catalog.collect() if f.name.endswith("last_bypass_timestamp_seconds")]
    assert {sample.labels["store"] for sample in times.samples} == {"old", "recent", "new"}
