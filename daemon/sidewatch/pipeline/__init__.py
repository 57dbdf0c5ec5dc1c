"""The way of a span: decode, redact, check and repair, commit, acknowledge, count."""
