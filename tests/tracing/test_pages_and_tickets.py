"""Which findings about secrets and access wake someone."""

import pytest

from memory.by_hand import Wire, append
from tracing.made_up import token
from tracing.test_checks import handled, mount, secrets, unmount

PAGE = "memory_last_secret_timestamp_seconds"
TICKET = "memory_last_secret_to_review_timestamp_seconds"


def test_only_a_sure_secret_that_reaches_the_server_pages(daemon):
    with Wire(daemon) as hook:
        folder = mount(daemon, hook, 1, name="unsure")
        append(folder / "a.md", f"password: {token(1)[4:20]}7!\n")
        folder = mount(daemon, hook, 2, name="held")
        hook.say("guards", mount=2, hold_secrets=True)
        append(folder / "a.md", f"{token(2)}\n")
        folder = hook.mount(daemon, "local", mount=3)
        (folder / "new.md").write_text(token(3))
        folder = mount(daemon, hook, 4, name="leaked")
        append(folder / "a.md", f"{token(4)}\n")
        daemon.wait(lambda: len(daemon.records("findings", "--rule", "secret_in_memory")) == 4)
    tickets = {"unsure", "held", "local"}
    assert {f["store"] for f in secrets(daemon) if f["severity"] == "warning"} == tickets
    assert daemon.value("memory_secrets_total") == 4
    for _ in ("now", "after a restart"):
        assert {s.labels["store"] for s in daemon.samples(PAGE)} == {"leaked"}
        assert {s.labels["store"] for s in daemon.samples(TICKET)} == tickets
        daemon.stop()
        daemon.start()


def test_a_secret_is_a_new_finding_only_if_its_store_had_lost_it(daemon):
    def session(number, text):
        folder = mount(daemon, hook, number, {"/a.md": text})
        before = daemon.value("memory_content_checks_total")
        (folder / f"{number}.md").write_text(f"{number} {token()}\n")
        daemon.wait(lambda: daemon.records("changes", "--session", f"sesn_{number}"))
        handled(daemon, max(before + 1, 2 * number))
        unmount(daemon, hook, folder, number)

    with Wire(daemon) as hook:
        session(1, "clean\n")
        session(2, f"still here: {token()}\n")
        daemon.cli("ack", secrets(daemon)[0]["id"])
        session(3, "scrubbed\n")
        session(4, f"here again: {token()}\n")
    found = [(f["session_id"], f["severity"]) for f in secrets(daemon)]
    assert found == [("sesn_1", "critical"), ("sesn_3", "critical")]


@pytest.mark.parametrize(
    ("earlier", "reported"),
    [(["read_only"], 1), (["read_only", "read_write"], 1), (["read_write", "read_only"], 0)],
)
def test_a_write_to_a_store_that_was_only_read_only_is_a_ticket(daemon, earlier, reported):
    with Wire(daemon) as hook:
        for number, access in enumerate(earlier, 1):
            folder = hook.mount(daemon, "notes", {"/a.md": "a\n"}, access=access, mount=number)
            unmount(daemon, hook, folder, number)
    daemon.stop()
    with Wire(daemon.start()) as hook:
        folder = mount(daemon, hook, 5)
        assert not daemon.findings("access_mismatch")
        for count in (1, 2):
            append(folder / "a.md")
            daemon.wait(lambda count=count: len(daemon.records("changes")) == count)
    found = [(f["session_id"], f["severity"]) for f in daemon.findings("access_mismatch")]
    assert found == [("sesn_5", "warning")] * reported
    assert len(daemon.samples("memory_last_first_write_timestamp_seconds")) == reported
    assert not daemon.samples("memory_last_access_mismatch_timestamp_seconds")
