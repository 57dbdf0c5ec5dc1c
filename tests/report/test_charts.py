from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from sidewatch.report import charts

indexes = st.integers(0, 60) | st.integers(0, 2**63 - 1)
keys = st.tuples(indexes, st.sampled_from(charts.DISPOSITIONS))


@settings(max_examples=60)
@given(st.dictionaries(keys, st.integers(1, 100_000), min_size=1))
def test_every_failure_is_in_one_column_inside_the_chart(failures):
    chart = charts.by_cycle(Counter(failures))

    counts = [int(box.title.split()[-2].replace(",", "")) for box in chart.boxes]
    assert sum(counts) == sum(failures.values())
    assert len({box.x for box in chart.boxes}) <= charts.MAX_CYCLE_COLUMNS + 1
    for box in chart.boxes:
        assert 0 <= box.x <= 100 - box.width and 0 <= box.y <= 100.001 - box.height


def test_one_wild_index_does_not_flatten_the_rest():
    chart = charts.by_cycle(Counter({(2, "bug"): 500, (5, "bug"): 500, (10**9, "bug"): 1}))

    titles = [box.title for box in chart.boxes]
    assert titles == ["Cycle 2: 500 bug", "Cycle 5: 500 bug", "Cycles 8 to 1000000000: 1 bug"]
