"""What spans mean: the convention, the dialects, and runs. Nothing here does I/O on spans.

Start at `spans`, which has the span and its shape. `shapes` works a shape out with the help of
`dialects/` and `checks`. `open_traces` holds spans until their trace is due. Then `grouping` sorts
them into runs, `runs` makes each run's record, and `run_rules` finds what is wrong with it.

`assembly` makes spans from a hook's log, and `attribution` finds the tool call behind a change.
"""
