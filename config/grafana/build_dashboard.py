"""Write dashboards/sidewatch.json. `make generate` runs this."""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

TARGET = Path(__file__).parent / "dashboards" / "sidewatch.json"
SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")

NO_CANARY = 'store!="sidewatch-canary"'


def series(name: str, *matchers: str) -> str:
    return f"sidewatch_{name}{{" + ", ".join(['instance=~"$instance"', *matchers]) + "}"


def stored(name: str, *matchers: str) -> str:
    return series(f"memory_{name}", 'store=~"$store"', *matchers)


def last(selector: str) -> str:
    """A store's gauges go at teardown, so show it as it was last mounted."""
    return f"last_over_time({selector}[$__range])"


def rate(selector: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({selector}[$__rate_interval]))"


def quantile(share: float, name: str, by: str = "") -> str:
    buckets = rate(series(f"{name}_bucket"), f"le, {by}" if by else "le")
    return f"histogram_quantile({share}, {buckets})"


def stores_with(event: str) -> str:
    """By timestamp, since increase() misses an event that starts its series."""
    latest = f"max by (store) ({last(stored(f'last_{event}_timestamp_seconds', NO_CANARY))})"
    return f"sum({latest} > bool time() - $__range_s) or 0 * count({series('build_info')})"


def thresholds(*steps: tuple[float | None, str]) -> dashboard.ThresholdsConfig:
    made = [models.Threshold(value=value, color=color) for value, color in steps]
    return dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(made)


def query(expression: str, legend: str = "__auto") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression).legend_format(legend)


def panel(builder, title: str, description: str, unit: str, width: int, height: int = 8):
    builder.title(title).description(description).unit(unit)
    return builder.datasource(SOURCE).span(width).height(height)


def light(title: str, description: str, expression: str, color: str = "red") -> stat.Panel:
    """A count that should be 0. With no data it is not green."""
    no_data = models.DashboardSpecialValueMapOptions(
        match=models.SpecialValueMatch.NULL,
        result=models.ValueMappingResult(text="No data", color="gray"),
    )
    return (
        panel(stat.Panel(), title, description, "short", 3, 4)
        .with_target(query(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_mode(styles.BigValueColorMode.BACKGROUND)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .mappings([models.SpecialValueMap(options=no_data)])
        .thresholds(thresholds((None, "green"), (1, color)))
    )


def graph(title: str, description: str, unit: str, lines: dict[str, str]) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    made = panel(timeseries.Panel(), title, description, unit, 8).min(0).fill_opacity(10)
    for name, expression in lines.items():
        made.with_target(query(expression, name).range())
    return made.legend(legend.display_mode(styles.LegendDisplayMode.LIST))


def listing(title: str, description: str, unit: str, expression: str, value: str, width: int = 8):
    columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": value}}
    return (
        panel(table.Panel(), title, description, unit, width)
        .with_target(query(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(models.DataTransformerConfig(id_val="organize", options=columns))
    )


def fill(title: str, description: str, limit: str) -> bargauge.Panel:
    ratio = last(stored("limit_ratio", f'limit="{limit}"'))
    return (
        panel(bargauge.Panel(), title, description, "percentunit", 8)
        .with_target(query(f"topk(15, max by (store) ({ratio}))", "{{store}}").instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(styles.VizOrientation.HORIZONTAL)
        .thresholds(thresholds((None, "green"), (0.9, "orange"), (1, "red")))
        .min(0)
        .max(1)
    )


# fmt: off
def rows() -> dict[str, list]:
    none = f"0 * count({series('build_info')})"
    unreadable = series("memory_roots", 'state="unreadable"')
    runs, calls = series("runs_total"), series("tool_calls_total")
    failures = series("runs_total", 'status="failure"')
    decided = series("runs_total", 'status=~"success|failure"')
    by_version = series("tool_failure_ratio")
    failed_calls = series("tool_calls_total", 'status="error"')
    process = '{job="sidewatch", instance=~"$instance"}'
    missed = series("memory_content_checks_total", 'outcome="missed"')

    def totals(name: str) -> str:
        return f"sum by (store) ({stored(name)} > 0) or on () {none}"

    return {
        "Is anything wrong?": [
            light("Stores bypassed", "read_only stores with a proven bypass in this time range.",
                  stores_with("bypass")),
            light("Attached writable", "read_only stores that a session attached as read_write.",
                  stores_with("access_mismatch")),
            light("Daemons down", "sidewatch targets that Prometheus cannot scrape now.",
                  f"sum(1 - up{process})"),
            light("Blind spots", "Stores and roots that sidewatch cannot see in full now.",
                  f"sum({stored('blind')} or {unreadable})"),
            light("Stores unverified", "read_only stores with a change that nothing settles.",
                  stores_with("unverified"), "orange"),
            light("Files at risk", "Files that cannot sync now. Teardown will delete them.",
                  f"sum({stored('unsyncable_files')}) or {none}", "orange"),
            light("Stores with losses", "Stores that lost a file at teardown in this time range.",
                  stores_with("loss"), "orange"),
            light("Stuck mounts", "Folders that will fail the next session with their store.",
                  f"sum({stored('stuck_mounts')}) or {none}", "orange"),
            listing("Coverage", "The access mode and best evidence of each store in this time"
                    " range. shape misses creates and deletes; unknown access is not guarded.",
                    "short", f"sum by (store, access, evidence) ({last(stored('store_info'))})",
                    "daemons", 12),
            listing("Last bypass", "Run `sidewatch findings` there for the path and tool call.",
                    "dateTimeFromNow", "1000 * max by (store, instance)"
                    f" ({last(stored('last_bypass_timestamp_seconds'))})", "when", 12),
        ],
        "What memories say": [
            light("Stores with secrets", "A credential was found in this time range.",
                  stores_with("secret")).span(6),
            light("Stores to review", "A line looks like a planted instruction. Only blatant ones"
                  " are caught.", stores_with("instruction"), "orange").span(6),
            light("Stores matching your rules", "One of content.rules matched in this time range.",
                  stores_with("content_match"), "orange").span(6),
            light("Files not checked", "Gone before they were read, or too large. Since each"
                  " daemon started.", f"sum({missed})", "orange").span(6),
            graph("Findings", "Totals. `sidewatch exposure ID` says who has read one.", "short",
                  {f"{{{{store}}}} {kind}": totals(f"{kind}_total")
                   for kind in ("secrets", "instructions", "content_matches")}),
            graph("Changes worth a look", "Totals, and no alarm. `sidewatch changes` lists them"
                  " with --origin and --new-address.", "short",
                  {"{{store}} copied from a tool": totals("copied_changes_total"),
                   "{{store}} new addresses": totals("new_addresses_total")}),
            graph("Content checks", "Versions of files, and how many wait.", "short",
                  {"{{outcome}} a minute":
                   f"60 * {rate(series('memory_content_checks_total'), 'outcome')}",
                   "waiting": f"sum({series('memory_content_backlog')})"}),
        ],
        "Guards": [
            listing("Guards that hold", "On each store in this time range. 0 means that"
                    " confinement was asked for and failed.", "short",
                    f"min by (store, guard) ({last(stored('guard'))})", "holds"),
            graph("Writes stopped", "An agent that tries may have been told to. Totals since the"
                  " daemon began to count the store.", "short",
                  {"{{store}} by confinement": f"sum by (store) ({stored('blocked_writes_total')})",
                   "{{store}} by a write rule": totals("held_writes_total")}),
            graph("Shells not confined", "Sessions in which no mechanism held. The worker's log"
                  " says why.", "short",
                  {"sessions": f"sum({stored('confinement_failures_total')}) or {none}"}),
        ],
        "Stores": [
            fill("Files against the limit", "A full store takes no new memories.", "files"),
            fill("Largest file against the limit", "A file over it stops syncing.", "file_bytes"),
            graph("Files that cannot sync", "`sidewatch stores STORE` lists them.", "short",
                  {"{{store}}": f"sum by (store) ({stored('unsyncable_files')})"}),
            graph("Files", "In each mounted store.", "short",
                  {"{{store}}": f"max by (store) ({stored('files')})"}),
            graph("Size", "Of each mounted store.", "bytes",
                  {"{{store}}": f"max by (store) ({stored('bytes')})"}),
            graph("Bypasses and losses", "Totals since the daemon began to count the store.",
                  "short",
                  {f"{{{{store}}}} {kind}": f"sum by (store) ({stored(name, NO_CANARY)})"
                   for kind, name in (
                      ("bypass", "bypass_writes_total"), ("unverified", "unverified_writes_total"),
                      ("lost", "lost_files_total"))} | {"{{store}} wiped": totals("wipes_total")}),
        ],
        "Runs and cycles": [
            graph("Runs", "A worker's work item is unknown: its session's end is not visible.",
                  "opm", {"{{status}}": f"60 * {rate(runs, 'status')}"}),
            graph("Failure ratio", "Of the runs that ended in success or failure.", "percentunit",
                  {"{{disposition}}":
                   f"{rate(failures, 'disposition')} / on () group_left {rate(decided)}"}),
            listing("Failure classes", "Run `sidewatch explain` for the latest failure.",
                    "dateTimeFromNow", "1000 * max by (failure_class, disposition) (" + last(
                        series("last_run_timestamp_seconds", 'status="failure"')) + ")", "last"),
            graph("Run duration", "Of closed runs.", "s",
                  {f"p{p}": quantile(p / 100, "run_duration_seconds") for p in (50, 95)}),
            graph("Cycles per run", "A rise comes before runs exceed their cycle budget.", "short",
                  {f"p{p}": quantile(p / 100, "run_cycles") for p in (50, 95)}),
            graph("Cycle duration", "One round of planning and acting.", "s",
                  {f"p{p}": quantile(p / 100, "cycle_duration_seconds") for p in (50, 95)}),
        ],
        "Tools and tokens": [
            graph("Tool calls", "The ten busiest tools.", "opm",
                  {"{{tool}}": f"topk(10, 60 * {rate(calls, 'tool')})"}).span(6),
            graph("Tool errors", "The share of each tool's calls that failed.", "percentunit",
                  {"{{tool}}": f"{rate(failed_calls, 'tool')} / {rate(calls, 'tool')}"}).span(6),
            graph("Tool errors by version", "The share that failed, in each version's latest runs.",
                  "percentunit",
                  {"{{tool}} in {{agent}} {{agent_version}}":
                   f"topk(10, avg by (agent, agent_version, tool) ({by_version}))"}).span(12),
            graph("Tool duration", "The 95th percentile of each tool.", "s",
                  {"{{tool}}": quantile(0.95, "tool_duration_seconds", "tool")}).span(12),
            graph("Tokens a minute", "Input includes the cached tokens.", "short",
                  {"{{model}} {{kind}}":
                   f"60 * {rate(series('tokens_total'), 'model, kind')}"}).span(12),
        ],
        "Conventions": [
            graph("Violations", "Broken requirements, by rule.", "opm",
                  {"{{rule}}": f"60 * {rate(series('convention_violations_total'), 'rule')}"}),
            listing("Violations by attribute", "Since each daemon started.", "short",
                    f"sum by (rule, attribute) ({series('convention_violations_total')}) > 0",
                    "count"),
            listing("Advice not followed", "Since each daemon started. It fails nothing.", "short",
                    f"sum by (rule, attribute) ({series('convention_advice_total')}) > 0", "count"),
        ],
        "sidewatch itself": [
            graph("Intake", "Spans taken in, spans seen before, and requests refused.", "ops",
                  {"spans": rate(series("spans_received_total")),
                   "duplicates": rate(series("spans_duplicate_total")),
                   "requests refused": rate(series("requests_refused_total"))}),
            graph("Forwarding", "Spans that each back end took, or will never get.", "ops",
                  {"{{destination}}": rate(series("forward_spans_total"), "destination"),
                   "{{destination}} dropped":
                   rate(series("forward_dropped_spans_total"), "destination")}),
            graph("Forwarding backlog", "Batches in the journal that are still owed.", "short",
                  {"{{destination}}":
                   f"sum by (destination) ({series('forward_backlog_batches')})"}),
            graph("Journal", "At the limit, the oldest spans are dropped.", "bytes",
                  {"{{instance}} {{database}}": series("journal_bytes"),
                   "limit": f"min({series('journal_limit_bytes')})"}),
            graph("CPU", "As a share of one core.", "percentunit",
                  {"{{instance}}": f"rate(process_cpu_seconds_total{process}[$__rate_interval])"}),
            graph("Memory", "Resident.", "bytes",
                  {"{{instance}}": f"process_resident_memory_bytes{process}"}),
        ],
    }
# fmt: on


def variable(name: str, values_of: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.title())
        .datasource(SOURCE)
        .query(f"label_values({values_of}, {name})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .current(models.VariableOption(text="All", value="$__all"))
        .multi(True)
        .include_all(True)
        .all_value(".*")
    )


def build() -> str:
    board = (
        dashboard.Dashboard("sidewatch")
        .uid("sidewatch")
        .tags(["sidewatch"])
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(variable("instance", 'up{job="sidewatch"}'))
        .with_variable(variable("store", series("memory_store_info")))
    )
    for title, panels in rows().items():
        board.with_row(dashboard.Row(title))
        for each in panels:
            board.with_panel(each)
    model = json.loads(JSONEncoder().encode(board.build()))
    # The SDK leaves these out, and Grafana tells panels and queries apart by them.
    for number, each in enumerate(model["panels"], start=1):
        each["id"] = number
        for letter, target in zip("ABCDEF", each.get("targets", ()), strict=False):
            target["refId"] = letter
    return json.dumps(model, indent=2, sort_keys=True) + "\n"


if __name__ == "__main__":
    TARGET.write_text(build())
