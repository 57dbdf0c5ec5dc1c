"""The daemon's Prometheus metrics, and the port that serves them.

`catalog` gathers the declarations of the other modules. `families` holds the numbers, with a cap on
each metric's series.
"""
