"""Each change has one id, whichever observers report it."""

from sidewatch.memory.verdicts.ledger import MAX_HASHES, Ledger


def test_contents_that_come_round_again_are_new_changes_and_both_observers_agree():
    ledger, ids = Ledger("mount", {}), []
    for number in [*range(MAX_HASHES + 2)] * 3:
        first, is_new = ledger.note("/a.md", b"%d" % number, by_hook=True)
        ids.append(first.change_id)
        second, is_new_again = ledger.note("/a.md", b"%d" % number, by_hook=False)
        assert (is_new, is_new_again, second.change_id) == (True, False, ids[-1])

    assert len(set(ids)) == len(ids)
