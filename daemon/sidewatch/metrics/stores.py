"""The metrics of stores, besides those that belong to a rule."""

from sidewatch.metrics.declaring import MetricGroup
from sidewatch.metrics.families import Counter, Gauge


class StoreMetrics(MetricGroup):
    """The part of the catalog that is about the state of stores."""

    # fmt: off
    def _declare_stores(self) -> None:
        new = self._new
        self.roots = new(Gauge, "memory_roots state",
            "Memory roots that are watched, missing or unreadable.")
        self.store_info = new(Gauge, "memory_store_info store access evidence",
            "1 for each mounted store, with its access mode and its best evidence.", 2)
        self.files = new(Gauge, "memory_files store",
            "Files in the store, not counting the marker.")
        self.bytes = new(Gauge, "memory_bytes store",
            "Bytes in the store's files.")
        self.largest_file = new(Gauge, "memory_largest_file_bytes store",
            "Size of the store's largest file.")
        self.limit_ratio = new(Gauge, "memory_limit_ratio store limit",
            "Use of each limit: files, file_bytes, instructions.", 3)
        self.stores_ratio = new(Gauge, "memory_stores_limit_ratio",
            "Stores of the fullest session (without the hook, root) over the limit of 8.")
        self.time_until_full = new(Gauge, "memory_time_until_full_seconds store",
            "Time until the file limit at the recent rate of growth.")
        self.unsyncable = new(Gauge, "memory_unsyncable_files store reason",
            "Files that the server will not take.", 7)
        self.diverged = new(Gauge, "memory_diverged_files store",
            "Paths of a read_only store that are known to differ from the server now.")
        self.stuck = new(Gauge, "memory_stuck_mounts store",
            "1 while a folder that no worker will remove blocks the store's next session.")
        self.guards = new(Gauge, "memory_guard store guard",
            "1 for each guard that holds on a mount; 0 if confinement was asked for and failed.", 3)
        self.blind = new(Gauge, "memory_blind store reason",
            "1 while sidewatch sees less of a store than it should.", 4)
        self.last_scan = new(Gauge, "memory_last_scan_timestamp_seconds store",
            "When the store was last scanned to the end.")
        self.recoveries = new(Counter, "memory_events_lost_total reason",
            "Times that file events were or may have been lost. A rescan makes up what it can.")
        self.hook_connections = new(Gauge, "hook_connections",
            "Hooks that are connected.")
        self.hook_errors = new(Counter, "hook_errors_total reason",
            "Hook connections that were closed or refused for a fault.")
        self.writer_identity = new(Gauge, "memory_writer_identity",
            "1 if fanotify names the writers.")
        self.local_changes = self._lasting(Counter, "memory_local_changes_total store operation",
            "Changes to a store that is not read_only, as kept in the audit trail.", 4)
        self.expected_changes = self._lasting(Counter,
            "memory_expected_changes_total store operation",
            "Changes to paths that memory.expected names, which give no finding.", 4)
        self.content_checks = new(Counter, "memory_content_checks_total outcome",
            "Versions of files that were checked, known from an earlier check, or missed.", 3)
        self.content_backlog = new(Gauge, "memory_content_backlog",
            "Versions of files that wait for the content checks.")
        self.copied_changes = self._lasting(Counter, "memory_copied_changes_total store",
            "Changes whose added text repeats an earlier tool result.")
        self.new_addresses = self._lasting(Counter, "memory_new_addresses_total store",
            "Hosts and e-mail addresses that changes brought to a store for the first time.")
        self.forgotten_results = new(Counter, "memory_forgotten_results_total",
            "Tool results of running sessions whose hashes had to make room.")
    # fmt: on
