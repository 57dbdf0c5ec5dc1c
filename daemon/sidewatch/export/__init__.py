"""What leaves the host: spans for OTLP back ends, pages for Alertmanager, records for the fleet.

Each destination has a thread of its own, a `Courier`, which reads from the journal.
"""
