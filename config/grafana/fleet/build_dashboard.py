"""Write sidewatch-fleet.json, a dashboard on the fleet's database. `make generate` runs this."""

import json
from pathlib import Path

TARGET = Path(__file__).with_name("sidewatch-fleet.json")
TYPE = "grafana-postgresql-datasource"
SOURCE = {"type": TYPE, "uid": "${datasource}"}

IN_PERIOD = "$__unixEpochFilter(time)"


def chosen(column: str) -> str:
    """Grafana quotes a value in this format. "All" is the empty text, which no name is."""
    return f"('' IN (${{{column}:sqlstring}}) OR {column} IN (${{{column}:sqlstring}}))"


FINDINGS = (
    f"sidewatch.findings WHERE {IN_PERIOD} AND {chosen('host')} AND {chosen('store')}"
    " AND body ->> 'reason' IS DISTINCT FROM 'canary'"
)
RUNS = f"sidewatch.runs WHERE {IN_PERIOD} AND {chosen('host')}"
UNSEEN = "findings.id NOT IN (SELECT id FROM sidewatch.acks_in_force)"
HOSTS = (
    "(SELECT *, CASE WHEN body -> 'stopped' = 'true' THEN 'stopped'"
    " WHEN extract(epoch FROM now() - received) <= (body -> 'silent_after')::float8 THEN 'running'"
    " WHEN EXISTS (SELECT FROM sidewatch.acks WHERE id = 'host ' || host"
    " AND acks.received > hosts.received) THEN 'retired'"
    f" ELSE 'silent' END AS state FROM sidewatch.hosts WHERE {chosen('host')}) hosts"
)


def over_time(rows: str, by: str) -> str:
    slot = "$__unixEpochGroupAlias(time, $__interval, 0)"
    return f"SELECT {slot}, {by} AS metric, count(*) FROM {rows} GROUP BY 1, 2 ORDER BY 1"


# The kind, title, description, width, height and query of each, in reading order.
# fmt: off
PANELS = [
    ("stat", "Critical findings", "Those that nobody has marked with `sidewatch ack`.", 8, 4,
        f"SELECT count(*) FROM {FINDINGS} AND body ->> 'severity' = 'critical' AND {UNSEEN}"),
    ("stat", "Silent hosts", "Gone without a clean stop. Their last records may be missing.", 8, 4,
        f"SELECT count(*) FROM {HOSTS} WHERE state = 'silent'"),
    ("stat", "Hosts with unsent records", "Stopped or silent before they had sent all.", 8, 4,
        f"SELECT count(*) FROM {HOSTS} WHERE state IN ('stopped', 'silent')"
        " AND body -> 'unsent' > '0'"),
    ("table", "Findings", "The latest 500. `sidewatch findings ID` shows the diff.", 24, 12,
        "SELECT to_timestamp(findings.time) AS time, id, rule, body ->> 'severity' AS severity,"
        " host, session_id AS session, store, body ->> 'path' AS path, body ->> 'tool' AS tool,"
        f" NOT ({UNSEEN}) AS seen, body ->> 'message' AS message"
        f" FROM {FINDINGS} ORDER BY findings.time DESC LIMIT 500"),
    ("timeseries", "Findings by rule", "Without the test writes of `doctor --canary`.", 12, 8,
        over_time(FINDINGS, "rule")),
    ("timeseries", "Runs by status", "By when they ended.", 12, 8,
        over_time(RUNS, "status")),
    ("table", "Failed runs", "The latest 200. `sidewatch explain RUN` tells each.", 12, 10,
        "SELECT to_timestamp(runs.time) AS ended, coalesce(task_id, session_id, trace_id) AS run,"
        " host, status, body ->> 'failure_class' AS class, body ->> 'failed_tool' AS tool"
        f" FROM {RUNS} AND status IN ('failure', 'abandoned') ORDER BY runs.time DESC LIMIT 200"),
    ("table", "Hosts", "Silent ones first.", 12, 10,
        "SELECT host, state, received AS last_seen, body ->> 'unsent' AS unsent,"
        f" body ->> 'version' AS version FROM {HOSTS}"
        " ORDER BY state = 'silent' DESC, received DESC LIMIT 1000"),
]
# fmt: on
VARIABLES = {
    "host": "SELECT DISTINCT host FROM sidewatch.hosts ORDER BY 1",
    "store": f"SELECT DISTINCT store FROM sidewatch.findings WHERE {IN_PERIOD} AND store <> ''",
}
LOOKS = {
    "stat": {
        "thresholds": {
            "mode": "absolute",
            "steps": [{"color": "green", "value": None}, {"color": "red", "value": 1}],
        }
    },
    "table": {"custom": {"filterable": True}},
    "timeseries": {
        "custom": {"drawStyle": "bars", "fillOpacity": 80, "stacking": {"mode": "normal"}}
    },
}


def panels() -> list[dict]:
    made, x, y = [], 0, 0
    for kind, title, description, width, height, query in PANELS:
        form = "time_series" if kind == "timeseries" else "table"
        target = {"editorMode": "code", "format": form, "rawQuery": True, "rawSql": query}
        made.append(
            {
                "id": len(made) + 1,
                "type": kind,
                "title": title,
                "description": description,
                "datasource": SOURCE,
                "gridPos": {"x": x, "y": y, "w": width, "h": height},
                "fieldConfig": {"defaults": LOOKS[kind], "overrides": []},
                "maxDataPoints": 100,
                "targets": [target | {"refId": "A", "datasource": SOURCE}],
            }
        )
        x, y = (0, y + height) if x + width == 24 else (x + width, y)
    return made


def build() -> str:
    variables = [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": TYPE}
    ]
    variables += [
        {
            "name": name,
            "label": name.title(),
            "type": "query",
            "datasource": SOURCE,
            "query": query,
            "refresh": 2,  # When the time range changes.
            "multi": True,
            "includeAll": True,
            "allValue": "''",
            "current": {"text": "All", "value": "$__all"},
        }
        for name, query in VARIABLES.items()
    ]
    board = {
        "uid": "sidewatch-fleet",
        "title": "sidewatch fleet",
        "tags": ["sidewatch"],
        "schemaVersion": 41,
        "time": {"from": "now-24h", "to": "now"},
        "refresh": "1m",
        "templating": {"list": variables},
        "panels": panels(),
    }
    return json.dumps(board, indent=2, sort_keys=True) + "\n"


if __name__ == "__main__":
    TARGET.write_text(build())
