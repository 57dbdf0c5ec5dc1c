"""One session of the real worker with a bypass in it. It runs inside the booted machine."""

import os
import stat
import sys
import urllib.request

from harness.waiting import wait_for
from worker_rig import Rig, Store


def wait_for_series(text):
    def is_there():
        with urllib.request.urlopen("http://127.0.0.1:19317/metrics") as response:
            return any(
                all(part in line for part in text.split()) for line in map(bytes.decode, response)
            )

    wait_for(is_there, text)


def main(store, evidence):
    # The rig gives the worker a clean environment, so pass on what the drop-in set.
    wanted = ("OTEL_", "SIDEWATCH_") if evidence == "manifest" else ("OTEL_",)
    env = {name: value for name, value in os.environ.items() if name.startswith(wanted)}
    policy = Store(store, "read_only", {"/refunds.md": "30 days\n"})
    endpoint = env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
    with (
        Rig("/mnt/memory", otlp_endpoint=endpoint, env=env) as rig,
        rig.session([policy]) as session,
    ):
        assert stat.S_IMODE(os.stat(f"/mnt/memory/{store}").st_mode) == 0o700
        wait_for_series(f'sidewatch_memory_store_info store="{store}" evidence="{evidence}"')
        # A new file, which its shape alone does not prove to be a bypass.
        session.tool("bash", command=f"echo always > {session.path(store, '/new.md')}")
        wait_for_series(f'sidewatch_memory_last_bypass_timestamp_seconds store="{store}"')


if __name__ == "__main__":
    main(*sys.argv[1:])
