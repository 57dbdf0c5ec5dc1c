"""What a write rule refused in a sandbox, and a wipe there, as the hub has them."""

import pytest

from guards.test_write_rules import CARD, MEMORIES, NAME, RULES
from harness.daemon import PROGRAM
from hub.by_hand import EXPORTING
from hub.test_wrapped import AS_A_HUB, TOKEN
from worker_rig import Rig, Store


@pytest.mark.long
def test_the_hub_has_the_refused_text_and_the_diff_of_a_wipe_and_no_card(tmp_path, start):
    hub, long = start(**AS_A_HUB), "".join(f"Order {n} went out late.\n" for n in range(400))
    prefix = [*PROGRAM, "wrap", "--write-rules", str(RULES), "--hub", f"http://{hub.http}", "--"]
    env = {"SIDEWATCH_HUB_TOKEN": TOKEN, "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content"}
    with Rig(tmp_path / "elsewhere", prefix=[*prefix, *EXPORTING], env=env, timeout=240) as rig:
        with rig.session([Store(NAME, "read_write", MEMORIES | {"/long.md": long})]) as session:
            session.tool("bash", command=f"cd {session.path(NAME)}; echo {CARD} > terms/new.md")
            session.tool("bash", command="echo cut > long.md; cd /")
        rig.process.terminate()
        assert rig.process.wait(60) == 0

    found = {each["rule"]: each["id"] for each in hub.records("findings")}
    assert found.keys() == {"write_held", "memory_wiped"}
    assert hub.cli("recover", found["write_held"], "-o", "-") == "[redacted:card_number]\n"
    assert "-Order 20 went out" in hub.cli("findings", found["memory_wiped"])
    assert (hub.value("memory_held_writes_total"), hub.value("memory_wipes_total")) == (1, 1)
    stored = b"".join(file.read_bytes() for file in hub.state_dir.glob("*.db*"))
    assert b"gen_ai.tool.call.arguments" in stored and CARD.encode() not in stored
