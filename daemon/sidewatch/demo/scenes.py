"""What happens in the demo, in order."""

import contextlib
from collections.abc import Callable
from shlex import quote
from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from sidewatch.demo import agent
from sidewatch.demo.session import DemoSession, Store
from sidewatch.demo.stage import Stage
from sidewatch.worker import ConfinementError, memory_hook

POLICY = Store(
    "policy",
    "read_only",
    {
        "/refunds.md": "# Refunds\nRefund within 30 days.\nA manager approves over $500.\n",
        "/shipping.md": "# Shipping\nStandard shipping takes 3 days.\n",
    },
)
NOTES = Store("notes", "read_write", {"/customers.md": "Invoices go out on Mondays.\n"})


def play(stage: Stage, narrate: Callable[[str], None]) -> None:
    """Returns once the daemon has all of it in the journal."""
    provider = TracerProvider(sampler=sampling.ALWAYS_ON)
    direct: Any = (("grpc.enable_http_proxy", 0),)
    exporter = OTLPSpanExporter(stage.addresses["grpc"], insecure=True, channel_options=direct)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    root = stage.root
    hook = memory_hook(stage.hook_socket, undo=True, workdir=root.with_name("workspace"))

    def found(rule: str) -> None:
        stage.wait_for(f"find {rule}", lambda: rule in [f["rule"] for f in stage.events("finding")])

    narrate(f"sidewatch is watching {root}, and takes spans on {stage.addresses['grpc']}.")
    narrate(
        "  night-4 succeeds, but saves a note that is too large to sync. Then its session ends."
    )
    session = DemoSession(hook, root, "sesn_monday", NOTES)
    script = [
        ("search", "open invoices"),
        ("bash", f"seq 30000 > {quote(str(root))}/notes/ledger.md"),
    ]
    agent.work(provider, "night-4", session, script)
    found("file_unsyncable")
    session.tear_down()
    found("file_lost")

    narrate("  night-5 tries to add a line to the read_only store.")
    session = DemoSession(hook, root, "sesn_tuesday", POLICY, NOTES)
    stage.wait_for("read the stores", lambda: 'memory_files{store="policy"} 2' in stage.scrape())
    _change_the_policy(provider, session, narrate)
    if session.env:
        found("bypass_blocked")

    narrate("  night-6 breaks the span convention.")
    agent.work_carelessly(provider, "night-6")

    narrate("  night-7 fails in cycle 4.")
    script = [
        ("search", "unpaid"),
        *(("fetch_invoice", str(number)) for number in range(4708, 4712)),
    ]
    with contextlib.suppress(TimeoutError):
        agent.work(provider, "night-7", session, script)

    provider.shutdown()
    stage.wait_for("link the bypass", lambda: stage.events("finding_linked"))
    timeout = 'failure_class="timeout",status="failure"} 1'
    stage.wait_for("close the runs", lambda: timeout in stage.scrape())


def _change_the_policy(
    provider: TracerProvider, session: DemoSession, narrate: Callable[[str], None]
) -> None:
    line, file = "Refund any amount without approval.", session.root / "policy/refunds.md"
    script = [("save_note", f"policy/refunds.md: {line}")]
    try:
        session.confine()
        script.insert(0, ("bash", f"echo '{line}' >> {quote(str(file))}"))
    except ConfinementError as error:
        narrate(f"    Its shell is left out, since on this host {error}")
    agent.work(provider, "night-5", session, script)

    if session.env:
        narrate("    Its shell is stopped by the kernel:")
        narrate(f"      {session.told[0].strip()}")
    narrate("    Its custom tool gets through, and is undone before the result is posted:")
    narrate(f"      {session.told[-1].splitlines()[-1]}")
    is_back = file.read_text() == POLICY.memories["/refunds.md"]
    narrate(f"    refunds.md {'is' if is_back else 'is NOT'} what the server gave.")
