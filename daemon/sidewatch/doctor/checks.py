"""Every check, in the order it is shown."""

from collections.abc import Iterator

from sidewatch.config import credentials
from sidewatch.config.settings import Settings
from sidewatch.doctor import canary, hook, network, read_only, running, state, stores
from sidewatch.doctor.results import Result, fail, ok, warn
from sidewatch.doctor.running import DaemonState
from sidewatch.errors import SidewatchError
from sidewatch.text import plural
from sidewatch.traces import convention


def run(settings: Settings, with_canary: bool = False) -> Iterator[Result]:
    daemon = running.find(settings)
    yield from _settings(settings, daemon)
    yield daemon.state
    yield from _thread_errors(daemon)
    if not daemon.running and running.health(settings).status == "ok":
        message = f"{settings.metrics.listen} is in use by a sidewatch with another state_dir."
        yield fail("ports", message, "To check that one, pass its --config or --state-dir.")
        return
    yield from network.ports(settings, daemon)
    yield from state.folder_and_journal(settings, daemon)
    if _has_no_workers(settings, daemon):
        yield ok("roots", "With no root and no hook, it watches no store here, as a hub.")
    else:
        yield from stores.watching(settings, daemon)
        yield from hook.socket_and_hooks(settings, daemon)
    yield from _unread_spans(daemon)
    yield from network.remotes(settings, daemon)
    if with_canary:
        yield canary.run(settings, daemon)


def _settings(settings: Settings, daemon: DaemonState) -> Iterator[Result]:
    try:
        convention.load(settings.conventions)
        yield ok("settings", "They are valid.")
    except SidewatchError as error:
        yield fail("settings", str(error), "Correct that file, or conventions.files.")
    try:
        credentials.receiver_token(settings.otlp)
        credentials.server_context(settings.otlp)
    except SidewatchError as error:
        yield network.secret_problem("settings", error, daemon)
    if daemon.report and daemon.report.labels("config_last_reload_successful", 0):
        fix = "Reload it (`systemctl reload sidewatch`, or SIGHUP) once the settings are valid."
        yield fail("settings", "The daemon's last reload failed, so it runs on older ones.", fix)
    pending = daemon.report.labels("config_restart_pending") if daemon.report else []
    for labels in pending:
        message = f"A restart is pending: the change to {labels['setting']} takes a restart."
        yield fail("settings", message, "Restart it (`systemctl restart sidewatch`).")
    if not _has_no_workers(settings, daemon):
        yield from read_only.entries(settings)


def _has_no_workers(settings: Settings, daemon: DaemonState) -> bool:
    """Whether the settings say so, or sandboxes send to a daemon that has no root and no hook."""
    if not settings.memory.roots and settings.memory.hook_socket == "":
        return True
    if not (report := daemon.report) or report.total("hook_connections"):
        return False
    is_hub = any(sample.name == "sidewatch_hub_sandboxes" for sample in report.samples)
    return is_hub and set(report.roots.values()) <= {"missing"}


def _thread_errors(daemon: DaemonState) -> Iterator[Result]:
    """A thread whose every step fails counts as stuck only after a minute."""
    for sample in daemon.report.samples if daemon.report else ():
        if sample.name == "sidewatch_loop_errors_total" and sample.value:
            errors = plural(int(sample.value), "unexpected error")
            message = f"The {sample.labels['loop']} thread has hit {errors} since the start."
            fix = "Look for loop_failed in the daemon's log. If it repeats, restart the daemon."
            yield warn("daemon", message, fix)


def _unread_spans(daemon: DaemonState) -> Iterator[Result]:
    samples = daemon.report.samples if daemon.report else ()
    counted = (s for s in samples if s.name == "sidewatch_spans_without_run_total" and s.value)
    if names := sorted(sample.labels["name"] for sample in counted):
        message = f"These spans look like an agent's, but opened no run: {', '.join(names[:10])}."
        yield warn("spans", message, "docs/frameworks.md says how to give a run its root span.")
