"""`wrap --hub`: a daemon inside the wrap process, which sends what it sees to a hub."""
