from hypothesis import given
from hypothesis import strategies as st

from sidewatch.content import Scanner, passages
from sidewatch.findings.records import Origin, numbers
from sidewatch.memory.contents import line_changes, tool_results
from sidewatch.memory.contents.examining import Task, examine
from sidewatch.memory.contents.holdings import Inventory
from sidewatch.memory.contents.tool_results import ToolResult, ToolResults
from sidewatch.stores import versions
from tracing.made_up import PLANTED

FILES = st.lists(st.sampled_from([b"", b"one", b"two", b"three", b"one more"]), max_size=12)


@given(FILES, FILES)
def test_kept_lines_still_stand_where_they_are_said_to(old, new):
    changes = line_changes.compare(b"\n".join(old), b"\n".join(new))
    moved = {a + n: b + n for a, b, count in changes.kept for n in range(count)}
    for number, line in enumerate(old, 1):
        if line and line in new:
            assert new[moved[number] - 1] == line
        elif line and number in moved:
            assert line in new[moved[number] - 1]
    added = {n for n, line in enumerate(new, 1) if line and line not in old}
    assert numbers(line_changes.runs(changes.added)) == added


def result(call_id, text, time=0):
    return ToolResult("fetch", call_id, time, passages.hashes_of(text))


def test_the_origin_is_the_first_result_with_the_new_part_of_a_line():
    old = "Acme ships from Rotterdam on the first Monday of each month."
    results = [result("own note", old), result("page", f"x y {PLANTED}"), result("again", PLANTED)]
    task = Task(
        f"# Acme\n{old} {PLANTED}\n".encode(), Scanner(), f"# Acme\n{old}\n".encode(), results
    )
    examined = examine(task)
    assert examined.change_fields["origins"] == (Origin("fetch", "page", ((2, 2),)),)
    assert examined.addresses == {"collect.example.net": (2, 0)}


def test_results_make_room_from_ended_sessions_and_then_from_the_largest():
    kept, large = ToolResults(), bytes(tool_results.MAX_BYTES // 4)
    sessions = ["small", "ended", *["large"] * 4]
    lost = [
        kept.add(
            name,
            ToolResult("t", str(n), n, b"" if name == "small" else large),
            lambda: {"small", "large"},
        )
        for n, name in enumerate(sessions)
    ]
    assert sum(lost) == 1 and len(kept.before("large", 9)) == 3
    assert kept.before("small", 9) and not kept.before("ended", 9)


def test_a_large_mount_lists_what_is_flagged_and_what_is_newest():
    inventory, made = (
        Inventory(versions.Holdings()),
        [versions.version(f"/{n}", None) for n in range(1000)],
    )
    for number, version in enumerate(made):
        inventory.add(version, number, ["finding"] * (number == 0))
    inventory.add_read("grep", "call", 0, made)
    holdings = inventory.holdings(all_checked=True, all_reads=True)
    assert set(versions.split(holdings.versions)) == {made[0], *made[-255:]}
    assert not (holdings.all_versions or holdings.all_reads)


def test_the_results_of_a_session_with_no_mount_go_after_a_while():
    kept = ToolResults()
    for name in "mounted", "ended":
        kept.add(name, ToolResult("t", "1", 0, b""), set)
    for now, left in (0, True), (599, True), (601, False):
        kept.forget_ended(now, lambda: {"mounted"})
        assert kept.before("mounted", 9) and bool(kept.before("ended", 9)) == left
