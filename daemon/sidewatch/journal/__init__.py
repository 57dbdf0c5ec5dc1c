"""What sidewatch keeps on disk: spans.db and memory.db, each with one writer."""
