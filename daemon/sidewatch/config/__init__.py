"""Settings, where they come from, and credentials."""
