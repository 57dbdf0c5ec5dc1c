"""The fleet's database of a release opens whole, and gives the answers that it gave."""

import json

import pytest

from cli.commands import run
from fleet.postgres import Fleet, Postgres
from release import pinned

WITH_A_FLEET = [release for release in pinned.RELEASES if (release / "fleet.sql").exists()]
KEPT_TABLES = ("runs", "findings", "changes", "mounts", "hosts", "spans", "copies", "growth")


@pytest.mark.parametrize("release", WITH_A_FLEET, ids=lambda folder: folder.name)
def test_fleet_init_upgrades_its_database_and_keeps_every_answer(release):
    def counts():
        return [fleet.sql(f"SELECT count(*) FROM sidewatch.{table}") for table in KEPT_TABLES]

    with Postgres() as server:
        fleet = Fleet(server)
        fleet.sql("DROP SCHEMA sidewatch CASCADE")
        fleet.sql((release / "fleet.sql").read_text())
        before = counts()

        run("fleet", "init", fleet.owner)

        assert counts() == before and [(0,)] not in before
        for line, old in json.loads((release / "fleet.json").read_text()).items():
            output = run(*pinned.fleet_arguments(line, fleet), status=old["status"]).stdout
            then, now = map(pinned.without_wording, (old["records"], pinned.records(output)))
            assert pinned.still_has(then, now) == then, line
