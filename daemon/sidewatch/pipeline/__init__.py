"""The way of a span: decode, redact, check and repair, commit, acknowledge, count.

All of it runs on the thread in `intake`. `admission` decides what becomes of each span of a
request. `recorder` commits the spans, and later the runs that they come to, and `counting` turns
what was committed into metrics. Hooks' reports join as spans through `hook_reports`, and `linking`
ties changes in stores to tool calls.
"""
