"""Write rules: decide what may be saved of a write to a `read_write` store.

`rule` says what a rule is, and `file` reads a user's rules. `decision.decide` takes the rules, the
earlier text and the new one, and returns what may be saved and which rules were broken. Holding a
secret is the built-in rule. Only `file` does I/O; `worker/hold/` carries the decisions out.
"""
