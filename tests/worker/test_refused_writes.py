"""An error that a command only printed from a note is no blocked write."""

from pathlib import Path

from sidewatch.worker.hook import report_confinement


def test_an_error_that_a_note_holds_is_no_blocked_write(hooked, listener):
    worker = hooked().start({"/f.md": "one\n"})
    report_confinement("sesn_1", "landlock")
    noted, real = (f"bash: {worker.folder}/{name}: Permission denied" for name in ("f.md", "g.md"))
    Path(worker.folder, "errors.md").write_text(f"Seen yesterday:\r\n{noted}\r\n")

    worker.tool(command="cat errors.md; echo x > g.md", text=f"{noted}\n{real}")

    assert [message["path"] for message in listener.heard("blocked")] == ["/g.md"]
