"""Looking back: what the commands and the report make of the journal."""
