"""Commands on a fleet's database of 5 million runs and changes from 500 hosts, over 30 days.

The rows are made inside PostgreSQL, from records that sidewatch itself has made. At full size it
takes about ten minutes and 8 GB of disk, so it runs only when it is named.
"""

import statistics
import tempfile
import time
from pathlib import Path

from bench.results import spread
from fleet.postgres import Fleet, Postgres
from harness import spans
from harness.daemon import sidewatch
from sidewatch.journal import tables
from spans.pipeline import Pipeline

RECORDS, HOSTS, STORES, DAYS = 5_000_000, 500, 2000, 30

# Record n of each kind belongs to session n, or to every tenth or hundredth.
_COMMON = """jsonb_build_object(
    'host', 'pod-' || n % {hosts}, 'session_id', 'sesn_' || left(md5('s' || n), 24),
    'trace_id', md5('t' || n))"""
_STORE = """jsonb_build_object(
    'id', left(md5('c' || n), 16), 'store', 'store-' || n / 10 % {stores},
    'store_id', 'memstore_' || left(md5('m' || n / 10 % {stores}), 24))"""
_CHANGE = """jsonb_build_object(
    'time', at, 'path', '/notes/' || n % 50 || '.md', 'operation', 'modify', 'link', 'tool_call',
    'tool', 'bash', 'span_id', left(md5('p' || n), 16), 'tool_call_id', 'toolu_' || n)"""
BODIES = {
    "runs": (1, """CASE WHEN n % 20 = 0 THEN {failure} ELSE {success} END || jsonb_build_object(
        'run_id', left(md5('r' || n), 16), 'task_id', 'task-' || n,
        'started', at - 3, 'ended', at)"""),
    "changes": (1, f"""{_STORE} || {_CHANGE} || jsonb_build_object('verdict', 'local',
        'window', jsonb_build_array(at - 0.1, at), 'size', 900,
        'sha256', md5('a' || n) || md5('b' || n))"""),
    "mounts": (10, f"""{_STORE} || jsonb_build_object('root', '/mnt/memory', 'started', at - 3,
        'updated', at, 'ended', at, 'access', 'read_write', 'files', 50, 'bytes', 45000)"""),
    "findings": (100, f"""{_STORE} || {_CHANGE} || jsonb_build_object('rule', 'file_lost',
        'severity', 'warning', 'message', 'A file was lost at teardown.')"""),
}  # fmt: skip


def measure(effort, results):
    each = effort.of(RECORDS // 2, least=1000)
    with Postgres(
        "shared_buffers=512MB", "maintenance_work_mem=512MB", "max_wal_size=2GB"
    ) as server:
        fleet = Fleet(server)
        _fill(fleet, each)
        ask(fleet, each, effort, results)


def ask(fleet, each, effort, results):
    middle = f"task_id = 'task-{each // 200 * 100}'"
    [(run,)] = fleet.sql(f"SELECT body FROM sidewatch.runs WHERE {middle}")
    [(change,)] = fleet.sql(
        "SELECT body FROM sidewatch.changes WHERE trace_id = %s", run["trace_id"]
    )
    [(size,)] = fleet.sql("SELECT pg_database_size(current_database())")
    commands = {
        "findings ID": (1, "findings", change["id"][:10]),
        "changes ID": (1, "changes", change["id"]),
        "explain SESSION": (1, "explain", run["session_id"]),
        "explain TRACE": (1, "explain", run["trace_id"][:12]),
        "runs --session": (1, "runs", "--session", run["session_id"][:-4]),
        "runs --store": (1, "runs", "--store", change["store"]),
        "runs --host": (1, "runs", "--host", run["host"]),
        "changes --session": (1, "changes", "--session", run["session_id"]),
        "changes --store": (1, "changes", "--store", change["store_id"]),
        "findings --store": (1, "findings", "--store", change["store"]),
        "exposure ID": (1, "exposure", change["id"]),
        "stores STORE": (1, "stores", change["store"]),
        "summary": (5, "summary"),
    }
    for name, (most, *arguments) in commands.items():
        seconds = statistics.median(_timed(fleet, arguments) for _ in range(effort.rounds))
        measured = f"`{name}` among {2 * each:,} runs and changes"
        results.target(measured, f"under {most} s", f"{seconds:.2f} s", seconds < most)
    whole = [_timed_as_a_process(fleet, "findings", change["id"]) for _ in range(effort.rounds)]
    results.details.append(("`findings ID`, with the start of Python", spread(whole, ".2f", " s")))
    results.details.append(("The fleet's database, without spans", f"{size / 1e9:.1f} GB"))


def _timed(fleet, arguments):
    """From the connection to the last line printed, without the start of Python."""
    began = time.monotonic()
    assert fleet.run(*arguments).stdout, arguments
    return time.monotonic() - began


def _timed_as_a_process(fleet, *arguments):
    began = time.monotonic()
    sidewatch(*arguments, "--fleet", fleet.reader, fresh=True, check=True)
    return time.monotonic() - began


def _fill(fleet, each):
    with tempfile.TemporaryDirectory() as folder, Pipeline(Path(folder)) as pipeline:
        pipeline.send(spans.run() + spans.run(failure="timeout"))
        samples = {run.status: f"$${tables.body(run)}$$::jsonb" for run in pipeline.settle()}
    # Building the indexes afterwards takes a fraction of the time.
    indexes = fleet.sql(
        "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'sidewatch'"
        " AND tablename IN ('runs', 'changes') AND indexname NOT LIKE '%_key'"
    )
    fleet.sql("".join(f"DROP INDEX sidewatch.{name};" for name, _ in indexes))
    at = f"{time.time()}::float8 - ({each} - n) * {DAYS * 86_400 / each}::float8"
    for table, (step, body) in BODIES.items():
        body = f"({body}) || {_COMMON}".format(hosts=HOSTS, stores=STORES, **samples)
        fleet.sql(
            f"INSERT INTO sidewatch.{table} (host, received, body)"
            f" SELECT 'pod-' || n % {HOSTS}, to_timestamp(at), {body}"
            f" FROM generate_series({step}, {each}, {step}) n, LATERAL (SELECT {at} AS at) clock"
        )
    fleet.sql("".join(f"{definition};" for _, definition in indexes))
    fleet.sql(
        "INSERT INTO sidewatch.hosts (host, journal, first_seen, body) SELECT 'pod-' || n, 1, 0,"
        f" jsonb_build_object('silent_after', 1e6) FROM generate_series(0, {HOSTS - 1}) n"
    )
    fleet.sql("VACUUM ANALYZE")
