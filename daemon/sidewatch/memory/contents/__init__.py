"""What the files of a store say: checked behind the verdicts, on a thread of its own."""
