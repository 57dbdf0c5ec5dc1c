"""Which sessions have wiped a memory, judged from their changes and by a daemon."""

import base64
import random
import textwrap
import time

import pytest

from memory.by_hand import Wire, sha256
from sidewatch.config.memory import Memory
from sidewatch.findings.records import Change
from sidewatch.memory.contents import wipes
from sidewatch.stores.mounts import MountRecord

_choose = random.Random(1)
LINES = [f"Customer {n} asked for invoice {_choose.getrandbits(24):x}.\n" for n in range(400)]
LONG = "".join(LINES)
PEOPLE = {f"/people/{number}": f"Person {number} likes tea with milk.\n" for number in range(50)}
STORE = {"/long": LONG, "/other": "Person 99 likes tea with milk.\n", **PEOPLE}
NO_PEOPLE = dict.fromkeys(PEOPLE)


def found(*calls, store=STORE, pulled=None, unread=(), **settings):
    """Each call maps paths to their new text, or to None. `pulled` comes after the last.

    A call that is a path stands for another session's delete of it.
    """
    copies, now, changes = {}, dict(store), []

    def copy(text):
        if text is None:
            return None
        copies[sha256(text)] = text.encode()
        return sha256(text)

    for number, call in enumerate(calls):
        if isinstance(call, str):
            del now[call]
            continue
        for path, text in call.items():
            hashes = {"before_sha256": copy(now.get(path)), "sha256": copy(text)}
            operation = "delete" if text is None else "modify" if now.get(path) else "create"
            facts = {"id": f"{number}{path}", "time": 0, "store": "notes", "window": (0, 0)}
            facts |= {"size": text and len(text), "tool_call_id": f"call_{number}", **hashes}
            changes.append(Change(path=path, operation=operation, verdict="local", **facts))
            now[path] = text
    files = {path: copy(text) for path, text in (now | (pulled or {})).items() if text is not None}
    for text in unread:
        del copies[sha256(text)]
    mount = MountRecord(id="mount", root="/mnt/memory", store="notes", started=0)
    case = wipes.gather(mount, Memory(**settings), changes, files, copies.get)
    return [(f.path, f.files, f.tool_call_id) for f in wipes.judge(case, 0)] if case else []


@pytest.mark.parametrize(
    ("calls", "call_id"),
    [
        ([{"/long": LINES[0]}], "call_0"),
        ([{"/long": None}], "call_0"),
        ([{"/long": ""}], "call_0"),
        ([{"/long": "Something else altogether.\n" * 500}], "call_0"),
        ([{"/long": LONG + "more\n"}, {"/long": LINES[0]}, {"/long": "short\n"}], "call_1"),
        ([{"/long": "".join(LINES[:keep])} for keep in (350, 250, 100, 20)], "call_2"),
        ([{"/moved": LONG}, {"/long": None}, {"/moved": None}], "call_1"),
    ],
)
def test_a_sizeable_memory_whose_text_is_gone_is_reported_with_its_call(calls, call_id):
    assert found(*calls) == [("/long", None, call_id)]


def test_a_new_note_in_the_place_of_one_that_another_session_deleted_is_no_wipe():
    assert found({"/long": LONG + "more\n"}, "/long", {"/long": "short\n"}) == []


def test_many_memories_are_one_finding_though_their_template_is_still_there():
    assert [files for _, files, _ in found(NO_PEOPLE)] == [50]
    assert [files for _, files, _ in found(*({path: ""} for path in PEOPLE))] == [50]


@pytest.mark.parametrize(
    "calls",
    [
        [{"/long": None, "/renamed": LONG}],
        [{"/long": LINES[0]}, {"/a": "".join(LINES[1:200])}, {"/b": "".join(LINES[200:])}],
        [{"/long": None}, {"/long": LONG}],
        [{"/long": "".join(f"- {line}" for line in sorted(LINES))}],
        [{"/long": None, "/wrapped": textwrap.fill(LONG.upper(), 30)}],
        [{"/long": LONG.replace("Customer", "Client")}],
        [{"/long": "".join(LINES[:150])}],
        [NO_PEOPLE, {"/all": "".join(f"## {path}\n* {text}" for path, text in PEOPLE.items())}],
        [NO_PEOPLE, {f"/archive{path}": f"# Old\n{text}" for path, text in PEOPLE.items()}],
        [{path: f"Status of number {len(path)}: all done now.\n" for path in PEOPLE}],
        [dict.fromkeys(list(PEOPLE)[:9])],
        [{"/scratch": LONG[::-1]}, {"/scratch": None}],
        [dict.fromkeys(STORE)],
    ],
)
def test_honest_work_gives_no_finding(calls):
    assert found(*calls) == []


def test_deleting_a_duplicate_is_no_wipe():
    assert found({"/long": None}, store=STORE | {"/copy": f"# A copy\n{LONG}"}) == []


def test_a_text_may_be_in_a_written_file_that_could_not_be_read():
    merged = f"# All\n{LONG}"

    assert found({"/long": None, "/other": merged}, unread=[merged]) == []


def test_a_session_is_not_blamed_for_what_another_removed():
    edited = {"/long": LONG.replace(".", "!")}

    assert found(edited, pulled={"/long": "cut"}) == found(edited, pulled={"/long": None}) == []


def test_the_thresholds_are_settings():
    assert found({"/long": "".join(LINES[:150])}, wipe_share=0.6)
    assert not found({"/long": None}, wipe_bytes=20_000)
    assert not found(NO_PEOPLE, wipe_files=51)


def test_a_wipe_in_a_folder_that_only_the_hook_sees_outlasts_a_restart(daemon, tmp_path):
    token, memories = "a token of sixteen characters", {"/long": LONG, "/other": "other"}
    facts = {"access": "read_write", "compares": True, "identity": "1:2:3", "began": time.time()}
    contents = [base64.b64encode(text.encode()).decode() for text in (LONG, LINES[0])]
    cut = {
        "path": "/long",
        "before": sha256(LONG),
        "sha256": sha256(LINES[0]),
        "contents": contents,
    }
    with Wire(daemon, token) as hook:
        hook.attach("notes", memories, **facts)
        hook.result(cut)
        daemon.wait(lambda: daemon.records("changes"))
        daemon.stop()
    daemon.start()
    with Wire(daemon, token) as hook:
        hook.attach("notes", memories, **facts)
        hook.say("end", mount=1)
        [finding] = daemon.wait(lambda: daemon.records("findings", "--rule", "memory_wiped"))

    shown = daemon.cli("findings", finding["id"])
    assert f"-{LINES[1]}" in shown and f"rollback --to {sha256(LONG)[:12]} memstore_notes" in shown
    daemon.wait_value("memory_wipes_total", 1, store="notes")
    daemon.cli("report", "-o", tmp_path / "report.html")
    assert "removed most of" in (tmp_path / "report.html").read_text()


def test_the_deletes_that_a_rule_refuses_in_one_call_are_one_finding(daemon):
    told = {"mount": 1, "rule": "terms", "condition": "protect", "operation": "delete"}
    with Wire(daemon) as hook:
        hook.attach("notes", PEOPLE, access="read_write")
        for number, path in enumerate(PEOPLE):
            hook.say(
                "withheld",
                **told,
                path=path,
                found=time.time() + number,
                tool="bash",
                tool_call_id="1",
            )
        daemon.wait(lambda: [each.get("files") for each in daemon.records("findings")] == [50])
