"""Real parts for tests: the daemon as a process, OTLP back ends, and spans to send."""
