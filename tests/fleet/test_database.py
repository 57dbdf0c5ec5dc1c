"""The schema, its roles and its retention, and what an answer says that it covers."""

import contextlib
import json
import re
import runpy
import time

import psycopg
import pytest

from cli import commands
from fleet.postgres import Fleet
from harness.needs import REPOSITORY
from sidewatch.export.fleet import connection, sender
from sidewatch.export.fleet.reader import FleetRecords
from sidewatch.journal.queries import Filter

pytestmark = pytest.mark.xdist_group("fleet")
NOW = time.time()
DASHBOARD = REPOSITORY / "config/grafana/fleet"


def finding(id="aa" * 8, **more):
    what = {"rule": "bypass_write", "severity": "critical", "message": "It changed."}
    return {"id": id, "time": NOW, "store": "policy", "path": "/a.md", **what, **more}


def run(id="01" * 8, **more):
    times = {"started": NOW - 1, "ended": NOW, "cycles": 1}
    return (
        {"trace_id": "0a" * 16, "run_id": id, "dialect": "agent", "status": "failure"}
        | times
        | more
    )


def test_init_prints_urls_that_work_and_can_be_run_again(postgres):
    owner, roles = postgres.url("made_by_init"), ("--writer", "w-1", "--reader", "r 1")
    first = commands.run("fleet", "init", owner, "--keep-days", 7, *roles)
    writer, reader = re.findall(r"postgresql://[^\"']+", first.stdout)
    again = commands.run("fleet", "init", owner, *roles).output

    assert "is current, and keeps records for 7 days" in again
    assert postgres.password not in first.output
    assert re.findall(r"//([^@]*)@", again) == ["w-1", "r%201"]
    psycopg.connect(writer).close()
    assert "covers nothing" in commands.run("findings", "--fleet", reader).stderr


def test_init_needs_no_superuser(fleet):
    fleet.sql(f"CREATE ROLE admin LOGIN CREATEDB CREATEROLE PASSWORD '{fleet.server.password}'")
    roles = "--writer", "managed_writer", "--reader", "managed_reader"
    made = commands.run("fleet", "init", fleet.server.url("managed", "admin"), *roles)
    fleet.writer, fleet.reader = re.findall(r"postgresql://[^\"']+", made.stdout)

    fleet.add(findings=[finding()])
    assert "Seen" in fleet.run("ack", "aaaa").stdout


def test_a_database_that_was_made_under_the_c_locale_keeps_any_text(postgres):
    fleet = Fleet(postgres, "ENCODING SQL_ASCII TEMPLATE template0")
    odd = finding(store="規則", path="/é\x1b\u2028😀.md", host="pöd")
    parcel = {
        "host": "pöd",
        "journal": 1,
        "findings": [odd],
        "runs": [run(task_id="a" + "あ" * 255)],
    }
    with connection.connect(connection.parse(fleet.writer)) as db:
        sender.add(db, parcel, 30)

    assert fleet.records("findings", "--store", "規*", "--host", "pöd") == [odd]
    assert fleet.records("explain", "a" + "あ" * 255)[0]["host"] == "pöd"
    assert fleet.records("ack", "aaaa", "--note", "ça va")[0]["note"] == "ça va"
    with pytest.raises(AssertionError, match="make one with UTF8"):
        Fleet(postgres, "ENCODING LATIN1 TEMPLATE template0")


def test_the_writer_can_only_add_and_the_reader_cannot(fleet):
    tables = [
        name
        for [name] in fleet.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'sidewatch'")
    ]
    changing = [
        "DELETE FROM sidewatch.{}",
        "TRUNCATE sidewatch.{}",
        "INSERT INTO sidewatch.{} DEFAULT VALUES",
    ]
    both = [each.format(table) for table in tables for each in changing]
    both += ["UPDATE sidewatch.findings SET host = ''", "SELECT sidewatch.trim()"]
    reading = [f"SELECT FROM sidewatch.{table}" for table in tables]

    assert len(tables) > 5
    for url, statements in (
        (fleet.writer, [*both, *reading, "SELECT sidewatch.acknowledge('[]')"]),
        (fleet.reader, [*both, "SELECT sidewatch.add('{}')"]),
    ):
        with psycopg.connect(url, autocommit=True) as db:
            for statement in statements:
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    db.execute(statement)


def test_a_later_version_adds_a_link_but_takes_nothing_back(fleet):
    fleet.add(findings=[finding()])
    fleet.add(findings=[finding()])
    fleet.add(findings=[finding(rule="file_lost", time=1, reason="canary", tool="bash")])

    assert fleet.records("findings") == [finding(tool="bash", host="pod-1")]
    assert fleet.sql("SELECT body FROM sidewatch.earlier_versions") == [(finding(),)]


def test_a_writer_can_withdraw_an_abandoned_run_but_no_bypass(fleet):
    both = [finding(), finding("bb" * 8, rule="run_abandoned")]
    fleet.add(findings=both)
    fleet.add(findings=[each | {"withdrawn": True} for each in both])

    assert [each["rule"] for each in fleet.records("findings")] == ["bypass_write"]


def test_an_abandoned_run_gives_way_to_the_run_that_it_was_part_of(fleet):
    fleet.add(runs=[run("01" * 8, status="abandoned"), run("02" * 8)])
    fleet.add(runs=[run("03" * 8)], runs_of={"0a" * 16: ["03" * 8]})

    assert {each["run_id"] for each in fleet.records("runs")} == {"02" * 8, "03" * 8}


def test_a_newer_sidecar_can_write_beside_this_one(fleet):
    fleet.add("new", findings=[finding(shiny=[1]), finding("bb" * 8, severity="dire")], votes=[1])
    fleet.add("old", findings=[finding("cc" * 8)])
    fleet.sql("UPDATE sidewatch.settings SET version = version + 1")

    assert {each["host"] for each in fleet.records("findings")} == {"new", "old"}
    assert "1 record could not be read" in fleet.run("findings").stderr
    assert "a newer sidewatch" in commands.run("fleet", "init", fleet.owner, status=2).output


def test_retention_goes_by_the_servers_clock(fleet):
    fleet.add(findings=[finding("aa" * 8), finding("bb" * 8, time=1)])
    aged = "received = now() - interval '3 days', body = body || jsonb_build_object('x', 1)"
    fleet.sql(f"UPDATE sidewatch.findings SET {aged} WHERE id LIKE 'a%'")
    commands.run("fleet", "init", fleet.owner, "--keep-days", 2)
    fleet.add()

    assert [each["id"] for each in fleet.records("findings")] == ["bb" * 8]


def test_an_answer_says_what_it_covers_and_who_went_silent(fleet, tmp_path):
    fleet.add("busy", state={"silent_after": 1000})
    fleet.add("done")
    fleet.add("cut-off", state={"stopped": True, "unsent": 12})
    fleet.add("killed", state={"silent_after": 0})
    fleet.add("killed", journal=2, state={"silent_after": 1000})  # A new pod under the same name.

    for command in ("findings", "runs", "changes", "stores", "explain", "summary"):
        said = fleet.run(command).stderr
        assert "This covers 4 hosts (busy, cut-off, done, killed) from 2" in said, command
        assert "without a clean stop: killed at" in said
        assert "cut-off (12 records, stopped)" in said
    assert "killed at" in fleet.run("explain", "nothing", status=2).stderr
    assert "silent" not in fleet.run("findings", "--host", "[bd]*").stderr
    assert "covers nothing" in fleet.run("findings", "--host", "bsy").stderr
    assert "2 things need attention" in fleet.run("report", "-o", tmp_path / "a.html").stdout
    states = [each["state"] for each in fleet.records("fleet", "hosts")]
    assert states == ["running", "stopped", "stopped", "silent", "running"]


def test_a_host_that_is_known_to_be_gone_is_named_only_for_its_own_time(fleet):
    fleet.add("busy", state={"silent_after": 1000})
    fleet.add("killed", state={"silent_after": 0})
    fleet.sql(
        "UPDATE sidewatch.hosts SET received = now() - interval '1 day' WHERE host = 'killed'"
    )
    assert "killed at" in fleet.run("findings", "--since", "1h").stderr
    assert "no silent host busy" in fleet.run("fleet", "retire", "busy", status=2).output

    assert fleet.run("fleet", "retire", "*").stdout == "Retired: killed\n"

    assert "killed" not in fleet.run("findings", "--since", "1h").stderr
    assert "killed at" in fleet.run("findings", "--since", "2d").stderr
    fleet.add("killed", journal=2, state={"silent_after": 0})
    assert "killed at" in fleet.run("findings", "--since", "1h").stderr


def follow(fleet, monkeypatch, steps):
    """Each pause of the command takes one step, and the one after the last interrupts it."""

    def pause(_):
        if not steps:
            raise KeyboardInterrupt
        steps.pop(0)()

    monkeypatch.setattr(time, "sleep", pause)
    return fleet.run("findings", "--follow", "--json", status=130)


def test_follow_prints_what_arrives_and_names_a_host_that_falls_silent(fleet, monkeypatch):
    fleet.add(findings=[finding("aa" * 8)], state={"silent_after": 1000})
    late = finding("bb" * 8, time=NOW - 7200)  # As from a backlog.
    steps = [lambda: fleet.add(findings=[late], state={"silent_after": 0}), *[lambda: None] * 2]
    done = follow(fleet, monkeypatch, steps)

    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == ["aa" * 8, "bb" * 8]
    assert "without a clean stop: pod-1" in done.stderr


def test_follow_outlasts_a_lost_connection(fleet, monkeypatch):
    fleet.add()
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    cut = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}"
    steps = [lambda: fleet.sql(cut), lambda: fleet.add(findings=[finding()]), lambda: None]
    done = follow(fleet, monkeypatch, steps)

    assert len(done.stdout.splitlines()) == 1
    assert "cannot be read" in done.stderr and "can be read again" in done.stderr


def test_an_old_record_does_not_make_a_host_cover_its_time(fleet):
    fleet.add(findings=[finding(time=NOW - 5 * 86_400)], state={"since": NOW - 60})

    assert [host["first_seen"] for host in fleet.records("fleet", "hosts")] == [NOW - 60]


def test_a_finding_that_was_seen_needs_no_attention_on_any_host(fleet):
    fleet.add("first", findings=[finding(fingerprint="f")])
    fleet.add("second", findings=[finding(fingerprint="f", time=NOW + 1)])
    assert "bypassed read_only" in fleet.run("report", "-o", "-").stdout

    assert "Accepted for good" in fleet.run("ack", "AAAA", "--note", "it's a test").stdout

    [shown] = fleet.records("findings")
    assert (shown["host"], shown["ack"]["note"]) == ("first", "it's a test")
    assert fleet.records("findings", "--unseen") == []
    assert "bypassed read_only" not in fleet.run("report", "-o", "-").stdout


def test_a_name_is_only_ever_a_name(fleet):
    fleet.add(findings=[finding(tool="bash")], runs=[run(tools=["bash"], failure_class="a")])

    for name in ("it's", "a\\", "%s %(x)s", "a[", "(", "[z-a]", "[!]", "é\udcff", "$$; --"):
        for glob in (name, f"{name}*x"):
            wanted = Filter(store=glob, tool=glob, session=glob, failure_class=glob, task=glob)
            with contextlib.closing(FleetRecords(fleet.reader, glob)) as records:
                assert [*records.findings(wanted), *records.runs(wanted)] == []


def test_each_mistake_in_the_url_is_named_and_no_password_is_quoted(fleet):
    server = fleet.server
    for url, words in {
        fleet.writer: "commands the reader",
        server.url("postgres"): "sidewatch fleet init",
        fleet.reader.replace(server.password, f"{server.password}x"): "password authentication",
        fleet.reader.replace(server.password, f"a@{server.password}"): "percent-encoded",
        fleet.reader.replace(server.password, f"{server.password}/a"): "percent-encoded",
        fleet.reader.replace("postgresql", "mysql"): "must be postgresql://",
    }.items():
        said = commands.run("findings", "--fleet", url, status=2).output
        assert words in said
        assert server.password not in said


def test_each_query_of_the_dashboard_gets_rows_as_the_reader(fleet):
    text = (DASHBOARD / "sidewatch-fleet.json").read_text()
    assert text == runpy.run_path(str(DASHBOARD / "build_dashboard.py"))["build"]()
    fleet.add(
        "pod-1",
        state={"silent_after": 0, "unsent": 1},
        runs=[run()],
        findings=[finding(session_id="s")],
    )

    def ask(query, host):
        """With Grafana's macros and variables, as its PostgreSQL source expands them."""
        for macro, sql in {
            "$__unixEpochFilter(time)": f"time >= {NOW - 60:.0f} AND time <= {NOW + 60:.0f}",
            "$__unixEpochGroupAlias(time, $__interval, 0)": 'floor((time)/60)*60 AS "time"',
            "${host:sqlstring}": host,
            "${store:sqlstring}": "''",
        }.items():
            query = query.replace(macro, sql)
        return [row for row in fleet.sql(query, url=fleet.reader) if row != (0,)]

    board = json.loads(text)
    queries = {panel["title"]: panel["targets"][0]["rawSql"] for panel in board["panels"]}
    for title, query in queries.items():
        assert ask(query, "''") == ask(query, "'pod-1','pod-2'") != [], title
        assert ask(query, "'pod-2'") == [], title
    assert {"pod-1", "s", "/a.md"} <= set(ask(queries["Findings"], "''")[0])
    variables = board["templating"]["list"][1:]
    assert [ask(each["query"], "''") for each in variables] == [[("pod-1",)], [("policy",)]]


def test_a_long_list_comes_whole_and_in_order(fleet):
    fleet.add(runs=[run(f"{number:016x}", ended=NOW - number) for number in range(2000)])

    with contextlib.closing(FleetRecords(fleet.reader)) as records:
        assert [int(each.run_id, 16) for each in records.runs(Filter())] == list(range(2000))


def secret(id, host, later=0, **more):
    match = {"kind": "github_token", "line": 1, "after_sha256": "01" * 32, "fingerprint": host}
    own = {"rule": "secret_in_memory", "host": host, "time": NOW + later}
    return finding(id * 16, **own | match | more)


@pytest.mark.parametrize(
    ("differs", "alerts"),
    [
        ({}, False),
        ({"after_sha256": "03" * 32, "line": 7}, False),  # Two edits later.
        ({"id": "a" * 16, "after_sha256": "09" * 32}, False),  # With a shared key.
        ({"after_sha256": "09" * 32}, True),
        ({"change_id": "written here"}, True),
        ({"store": "another"}, True),
        ({"kind": "aws_key"}, True),
        ({"severity": "warning"}, True),
        ({"host": "pod-1"}, True),
    ],
)
def test_a_host_learns_whether_another_has_reported_its_secret(fleet, differs, alerts):
    edit = {"time": NOW, "store": "policy"}
    edits = [
        edit | {"id": f"c{n}", "before_sha256": f"0{n}" * 32, "sha256": f"0{n + 1}" * 32}
        for n in (1, 2)
    ]
    first, second = secret("a", "pod-1"), secret("b", "pod-2", later=5) | differs
    fleet.add(state={"since": NOW - 60}, findings=[first, second], changes=edits)

    def needs_alert(found):
        query = "SELECT sidewatch.needing_no_alert(%s, %s)"
        return not fleet.sql(query, found["host"], [found["id"]], url=fleet.writer)

    assert (needs_alert(first), needs_alert(second)) == (True, alerts)


@pytest.mark.parametrize("acknowledged", "abc")
def test_one_ack_settles_a_secret_under_the_id_that_each_host_gave_it(fleet, acknowledged):
    fleet.add(findings=[secret(id, f"pod-{n}", later=n) for n, id in enumerate("abc")])
    fleet.add(findings=[secret("d", "pod-0", line=2, fingerprint="another")])

    fleet.run("ack", acknowledged * 16)

    assert [each["id"] for each in fleet.records("findings", "--unseen")] == ["d" * 16]
    query = "SELECT sidewatch.needing_no_alert('pod-0', %s)"
    assert fleet.sql(query, ["a" * 16, "d" * 16], url=fleet.writer) == [("a" * 16,)]
